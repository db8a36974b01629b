// Layers over one sequence, forward and backward. A token is a row, whose features fill whole vectors and are padded
// with zeros. Each layer packs its weights once a call, and adds its gradient to its own part of a flat array.

using Rows = Grid<Vec>;

inline Grid<const float> scalars(Rows rows) { return {floats(rows.data), rows.row_step * LANES}; }

// An odd number of cache lines, so that a column's elements spread over all the sets of the cache.
constexpr Index padded_row(Index vectors) {
    constexpr Index LINE = 64 / sizeof(Vec);
    return (ceil_divide(vectors, LINE) | 1) * LINE;
}

struct Matrix : Rows {
    Matrix(Index rows, Index vectors) : Rows{nullptr, padded_row(vectors)}, storage_(rows * row_step) { data = storage_; }

private:
    Buffer<Vec> storage_;
};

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
    bool wanted;
    Index size = 0;

    Index reserve(Index vectors) { return std::exchange(size, size + vectors); }
};

inline void add_floats(const float* terms, Index count, float* sums) {
    for (Index at = 0; at < count; ++at) sums[at] += terms[at];
}

inline void clear_rows(Rows rows, Index count, Index vectors) {
    for (Index row = 0; row < count; ++row) std::fill_n(floats(rows[row]), vectors * LANES, 0.f);
}

class RowLinear {
public:
    // The layer that gives the source's outputs from number `first` on.
    RowLinear(const TrainedLayer& source, Layout in, Layout out, GradientPlan& plan, Index first = 0)
        : source_(source), in_(in), out_(out), first_(first), transposed_(in.span(), out.vectors()),
          weight_(plan.wanted ? out.span() : 0, in.vectors()), bias_(out.vectors()),
          weight_at_(plan.reserve(out.span() * padded_row(in.vectors()))), bias_at_(plan.reserve(out.vectors())) {
        out.spread(source.bias + first, bias_);
        const Index step = transposed_.row_step * LANES;
        for (Index output = 0; output < out.size(); ++output) {
            const float* weight = source.weight + (first + output) * in.size();
            const Index place = out.place(output);
            if (plan.wanted) in.spread(weight, weight_[place]);
            for (Index group = 0; group < in.groups; ++group) {
                float* column = floats(transposed_[group * in.group_vectors() * LANES]) + place;
                for (Index input = 0; input < in.group_size; ++input) column[input * step] = *weight++;
            }
        }
    }

    void forward(Rows input, Rows output, Index rows) const {
        Product<float, Vec>{scalars(input), transposed_, output, {bias_, 0}}.compute(rows, out_.vectors(), in_.span());
    }

    void add_gradient(Rows input, Rows d_output, Index rows, Vec* gradient) const {
        const Rows d_weight{gradient + weight_at_, weight_.row_step};
        Product<float, Vec>{scalars(d_output).transposed(), input, d_weight, d_weight}.compute(out_.span(), in_.vectors(), rows);
        for (Index at = 0; at < bias_.size(); ++at)
            gradient[bias_at_ + at] += sum_of(rows, [=](Index row) { return d_output[row][at]; });
    }

    void backward(Rows input, Rows d_output, Rows d_input, Index rows, Vec* gradient,
                  Grid<const Vec> addend = NOTHING) const {
        add_gradient(input, d_output, rows, gradient);
        Product<float, Vec>{scalars(d_output), weight_, d_input, addend}.compute(rows, in_.vectors(), out_.span());
    }

    void write_gradient(const Vec* gradient) const {
        out_.gather(gradient + bias_at_, source_.bias_gradient + first_);
        for (Index output = 0; output < out_.size(); ++output)
            in_.gather(gradient + weight_at_ + out_.place(output) * weight_.row_step,
                       source_.weight_gradient + (first_ + output) * in_.size());
    }

private:
    TrainedLayer source_;
    Layout in_, out_;
    Index first_;
    Matrix transposed_, weight_;
    Buffer<Vec> bias_;
    Index weight_at_, bias_at_;
};

class RowNorm {
public:
    struct Memory {
        Matrix unit, output;  // Before and after the weight and bias.
        Buffer<float> inverse_deviations;

        Memory(Index rows, Index vectors) : unit(rows, vectors), output(rows, vectors), inverse_deviations(rows) {}
    };

    RowNorm(const TrainedLayer& source, GradientPlan& plan)
        : source_(source), layout_{source.outputs}, weight_(layout_.vectors()), bias_(weight_.size()),
          real_(weight_.size()), weight_at_(plan.reserve(weight_.size())), bias_at_(plan.reserve(weight_.size())) {
        layout_.spread(source.weight, weight_);
        layout_.spread(source.bias, bias_);
        std::fill_n(floats(real_), source.outputs, 1.f);
    }

    // Short loops over all rows let the rows' long chains of dependent operations overlap.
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
                result[at] = fma(upstream[at] * weight[at] - fma(unit[at], projection, mean * real[at]), scale, result[at]);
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
