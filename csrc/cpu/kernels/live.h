// Layers in training, with one batch item in each lane and one feature in each row of a matrix. The weights then enter
// the products as scalars, so they are read where torch keeps them.

class LiveLinear : public TrainedLayer {
public:
    explicit LiveLinear(const TrainedLayer& source)
        : TrainedLayer(source), biases_(outputs, UNSET), turns_(std::make_unique<Turns>()) {
        for (Index output = 0; output < outputs; ++output) biases_[output] = splat(bias[output]);
    }

    void forward(Grid<const Vec> input, Rows sums, Index columns) const {
        Product<float, Vec>{{weight, inputs}, input, sums, {biases_, 1, 0}}.compute(outputs, columns, inputs);
    }

    void input_gradient(Rows d_sums, Rows d_input, Index columns) const {
        Product<float, Vec>{{weight, 1, inputs}, d_sums, d_input}.compute(inputs, columns, outputs);
    }

    // Adds the gradient from part number `part` of the batch, in turn, so the sum is the same for any number of
    // threads. The part has `items` of each row, and `d_sums` is zero in any spare lanes.
    void add_gradient(Index part, Rows d_sums, Rows input, Index items, const DenseProduct& product) const {
        if (!weight_gradient) return;
        turns_->wait_for(part);
        product.compute(scalars(d_sums), scalars(input).transposed(), {weight_gradient, inputs},
                        {outputs, inputs, items}, part ? 1 : 0);
        for (Index output = 0; output < outputs; ++output) {
            const Vec sums = sum_of(vectors_for(items), [=](Index at) { return d_sums[output][at]; });
            bias_gradient[output] = total(sums) + (part ? bias_gradient[output] : 0);
        }
        turns_->pass();
    }

private:
    Buffer<Vec> biases_;
    std::unique_ptr<Turns> turns_;
};

using LiveLayers = Layers<LiveLinear>;

inline Vec silu_slope(Vec silu, Vec sigmoid) { return fma(silu, 1.f - sigmoid, sigmoid); }

// Of `size` features, `step` apart. The inverse deviation is left after the last unit.
inline void normalise_column(const Vec* values, Vec* units, Index size, Index step) {
    const Moments moments(values, size, step);
    for (Index at = 0; at < size * step; at += step) units[at] = moments.normalise(values[at]);
    units[size * step] = moments.inverse_deviation;
}

// Calls take(feature, the gradient of that value), for the first column of `units`.
template <class Take>
inline void norm_backward(Grid<const Vec> units, Grid<const Vec> d_units, Index size, Take take) {
    const Vec mean = sum_of(size, [=](Index at) { return *d_units[at]; }) / float(size);
    const Vec along = sum_of(size, [=](Index at) { return *d_units[at] * *units[at]; }) / float(size);
    const Vec scale = *units[size];
    for (Index at = 0; at < size; ++at) take(at, (*d_units[at] - fma(*units[at], along, mean)) * scale);
}
