// Layers that hold one batch item in each lane. A column is one vector for each feature, and columns follow each other
// in memory. Lanes never mix, so any size works without padding and no item affects another.

// Row `lane` of a dense array to or from that lane of a column.
inline void load_lane(const float* row, Index size, Index lane, Vec* column) {
    for (Index feature = 0; feature < size; ++feature) floats(column + feature)[lane] = row[feature];
}

inline void store_lane(const Vec* column, Index size, Index lane, float* row) {
    for (Index feature = 0; feature < size; ++feature) row[feature] = floats(column + feature)[lane];
}

struct Moments {
    Vec mean, inverse_deviation;

    Moments(const Vec* column, Index size, Index step = 1) {
        const Vec centre = mean = sum_of(size, [=](Index feature) { return column[feature * step]; }) / float(size);
        const Vec squares = sum_of(size, [=](Index feature) {
            const Vec deviation = column[feature * step] - centre;
            return deviation * deviation;
        });
        inverse_deviation = 1.f / sqrt(squares / float(size) + NORM_EPSILON);
    }

    Vec normalise(Vec value) const { return (value - mean) * inverse_deviation; }
};

template <class Operands>
class LaneLinear {
public:
    const Index outputs, inputs;

    explicit LaneLinear(const LinearWeights& source)
        : outputs(source.outputs),
          inputs(source.inputs),
          depth_(ceil_divide(inputs, Operands::GROUP)),
          weight_(outputs * depth_),
          bias_(outputs) {
        for (Index output = 0; output < outputs; ++output) {
            bias_[output] = splat(source.bias[output]);
            for (Index group = 0, input = 0; group < depth_; ++group, input += Operands::GROUP)
                weight_[output * depth_ + group] =
                    Operands::pack_weight(source.weight + output * inputs + input, inputs - input);
        }
    }

    // `packed` is scratch as large as the input, for operands that need it.
    void apply(const Vec* input, Vec* output, Index columns, Bits* packed = nullptr) const {
        const auto* right = Operands::pack_inputs(input, inputs, columns, packed);
        using Right = std::remove_cvref_t<decltype(*right)>;
        const Product<typename Operands::Weight, Right> product{
            {weight_, depth_}, {right, 1, depth_}, {output, 1, outputs}, {bias_, 1, 0}};
        product.compute(outputs, columns, depth_);
    }

private:
    const Index depth_;
    Buffer<typename Operands::Weight> weight_;
    Buffer<Vec> bias_;
};

template <class Linear>
struct Layers : std::vector<Linear> {
    Index widest = 0, weights = 0;

    template <class Source>
    explicit Layers(const std::vector<Source>& layers) {
        this->reserve(layers.size());
        for (const auto& layer : layers) {
            this->emplace_back(layer);
            widest = std::max({widest, layer.inputs, layer.outputs});
            weights += layer.inputs * layer.outputs;
        }
    }
};
