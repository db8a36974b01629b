// Layers over one sequence, forward and backward. A token is a row, whose features fill whole vectors and are padded
// with zeros. Each layer packs its weights once a call, and adds its gradient to its own part of a flat array.

// The tokens that a layer computes: `count` of them, `step` apart.
struct Selection {
    Index first, step, count;

    Index token(Index row) const { return first + row * step; }
    Rows of(Rows all) const { return {all[first], all.row_step * step}; }
};

// Features in groups, such as attention heads, that each start a new vector.
struct Layout {
    Index group_size, groups = 1;

    Index size() const { return groups * group_size; }
    Index group_vectors() const { return vectors_for(group_size); }
    Index vectors() const { return groups * group_vectors(); }
    Index place(Index feature) const { return feature / group_size * group_vectors() * LANES + feature % group_size; }
    Index span() const { return place(size() - 1) + 1; }

    void spread(const float* dense, Vec* row) const {
        for (Index group = 0; group < groups; ++group)
            std::copy_n(dense + group * group_size, group_size, floats(row + group * group_vectors()));
    }

    void gather(const Vec* row, float* dense) const {
        for (Index group = 0; group < groups; ++group)
            std::copy_n(floats(row + group * group_vectors()), group_size, dense + group * group_size);
    }
};

// Hands out the parts of the flat gradient.
struct GradientPlan {
    bool wanted = false;
    bool rounded = false;  // Whether layers may multiply in FastOperands.
    Index size = 0;

    Index reserve(Index vectors) { return std::exchange(size, size + vectors); }
};

class RowNorm {
public:
    struct Memory {
        Matrix unit, output;  // Before and after the weight and bias.
        Buffer<float> inverse_deviations;

        Memory(Index rows, Index vectors) : unit(rows, vectors), output(rows, vectors), inverse_deviations(rows) {}
    };

    RowNorm(const TrainedLayer& source, GradientPlan& plan)
        : source_(source),
          layout_{source.outputs},
          weight_(layout_.vectors()),
          bias_(weight_.size()),
          real_(weight_.size()),
          weight_at_(plan.reserve(weight_.size())),
          bias_at_(plan.reserve(weight_.size())) {
        layout_.spread(source.weight, weight_);
        layout_.spread(source.bias, bias_);
        std::fill_n(floats(real_), source.outputs, 1.f);
    }

    // Two passes over the rows, so that no row waits for its own square root.
    void forward(Rows input, Index rows, const Memory& memory) const {
        const Index vectors = weight_.size();
        const float size = float(layout_.size());
        const Vec *weight = weight_, *bias = bias_, *real = real_;
        for (Index row = 0; row < rows; ++row) {
            const Vec* values = input[row];
            Vec *centred = memory.unit[row], sum{}, squares{};
            for (Index at = 0; at < vectors; ++at) sum += values[at];
            const float mean = total(sum) / size;
            for (Index at = 0; at < vectors; ++at) {
                const Vec deviation = centred[at] = (values[at] - mean) * real[at];
                squares = fma(deviation, deviation, squares);
            }
            memory.inverse_deviations[row] = 1 / std::sqrt(total(squares) / size + NORM_EPSILON);
        }
        for (Index row = 0; row < rows; ++row) {
            Vec *unit = memory.unit[row], *output = memory.output[row];
            const float scale = memory.inverse_deviations[row];
            for (Index at = 0; at < vectors; ++at) output[at] = fma(unit[at] *= scale, weight[at], bias[at]);
        }
    }

    // Adds to `d_input`.
    void backward(const Memory& memory, Rows d_output, Rows d_input, Index rows, Vec* gradient) const {
        const Index vectors = weight_.size();
        const float size = float(layout_.size());
        const Vec *weight = weight_, *real = real_;
        const Rows units = memory.unit;
        for (Index at = 0; at < vectors; ++at) {
            gradient[weight_at_ + at] += sum_of(rows, [=](Index row) { return d_output[row][at] * units[row][at]; });
            gradient[bias_at_ + at] += sum_of(rows, [=](Index row) { return d_output[row][at]; });
        }
        for (Index row = 0; row < rows; ++row) {
            const Vec *unit = units[row], *upstream = d_output[row];
            Vec *result = d_input[row], sum{}, along{};
            for (Index at = 0; at < vectors; ++at) {
                const Vec d_unit = upstream[at] * weight[at];
                sum += d_unit;
                along = fma(d_unit, unit[at], along);
            }
            const Vec mean = splat(total(sum) / size), projection = splat(total(along) / size);
            const Vec scale = splat(memory.inverse_deviations[row]);
            for (Index at = 0; at < vectors; ++at)
                result[at] =
                    fma(upstream[at] * weight[at] - fma(unit[at], projection, mean * real[at]), scale, result[at]);
        }
    }

    void write_gradient(const Vec* gradient) const {
        layout_.gather(gradient + weight_at_, source_.weight_gradient);
        layout_.gather(gradient + bias_at_, source_.bias_gradient);
    }

private:
    TrainedLayer source_;
    Layout layout_;
    Buffer<Vec> weight_, bias_, real_;  // `real_` is 0 in the padding and otherwise 1.
    Index weight_at_, bias_at_;
};
