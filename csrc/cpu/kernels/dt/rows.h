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
    bool wanted;
    Index size = 0;

    Index reserve(Index vectors) { return std::exchange(size, size + vectors); }
};

// A matrix stored as strips of TILE_COLUMNS, which a product then reads as one stream that the core can prefetch.
struct Panels {
    Index rows, vectors;

    Index size() const { return rows * ceil_divide(vectors, TILE_COLUMNS) * TILE_COLUMNS; }
    Index place(Index row, Index column) const {
        return (column - column % TILE_COLUMNS) * rows + row * TILE_COLUMNS + column % TILE_COLUMNS;
    }

    // Calls work(panel, its first column, its number of columns).
    template <class Work>
    void for_each(Vec* data, Work work) const {
        for (Index column = 0; column < vectors; column += TILE_COLUMNS)
            work(Rows{data + place(0, column), TILE_COLUMNS}, column, std::min(TILE_COLUMNS, vectors - column));
    }
};

class RowLinear {
public:
    // The layer that gives the source's outputs from number `first` on.
    RowLinear(const TrainedLayer& source, Layout in, Layout out, GradientPlan& plan, Index first = 0)
        : source_(source),
          in_(in),
          out_(out),
          first_(first),
          by_input_{in.span(), out.vectors()},
          by_output_{out.span(), in.vectors()},
          transposed_(by_input_.size()),
          weight_(plan.wanted ? by_output_.size() : 0),
          bias_(out.vectors()),
          weight_at_(plan.reserve(by_output_.size())),
          bias_at_(plan.reserve(out.vectors())) {
        out.spread(source.bias + first, bias_);
        const Buffer<Vec> row(in.vectors());
        for (Index output = 0; output < out.size(); ++output) {
            in.spread(source.weight + (first + output) * in.size(), row);
            const Index place = out.place(output);
            float* column = floats(transposed_ + by_input_.place(0, place / LANES)) + place % LANES;
            for (Index input = 0; input < by_input_.rows; ++input)
                column[input * TILE_COLUMNS * LANES] = floats(row)[input];
            if (plan.wanted)
                for (Index at = 0; at < row.size(); ++at) weight_[by_output_.place(place, at)] = row[at];
        }
    }

    void forward(Rows input, Rows output, Index rows) const {
        multiply(input, by_input_, transposed_, output, {bias_, 0}, rows);
    }

    void add_gradient(Rows input, Rows d_output, Index rows, Vec* gradient) const {
        by_output_.for_each(gradient + weight_at_, [&](Rows panel, Index column, Index columns) {
            Product<float, Vec>{scalars(d_output).transposed(), input.from(0, column), panel, panel}.compute(
                by_output_.rows, columns, rows);
        });
        for (Index at = 0; at < bias_.size(); ++at)
            gradient[bias_at_ + at] += sum_of(rows, [=](Index row) { return d_output[row][at]; });
    }

    void backward(Rows input, Rows d_output, Rows d_input, Index rows, Vec* gradient,
                  Grid<const Vec> addend = NOTHING) const {
        multiply(d_output, by_output_, weight_, d_input, addend, rows);
        add_gradient(input, d_output, rows, gradient);
    }

    void write_gradient(const Vec* gradient) const {
        out_.gather(gradient + bias_at_, source_.bias_gradient + first_);
        const Buffer<Vec> row(in_.vectors());
        for (Index output = 0; output < out_.size(); ++output) {
            const Index place = out_.place(output);
            for (Index at = 0; at < row.size(); ++at) row[at] = gradient[weight_at_ + by_output_.place(place, at)];
            in_.gather(row, source_.weight_gradient + (first_ + output) * in_.size());
        }
    }

private:
    static void multiply(Rows left, Panels panels, Vec* right, Rows result, Grid<const Vec> addend, Index rows) {
        panels.for_each(right, [&](Rows panel, Index column, Index columns) {
            Product<float, Vec>{scalars(left), panel, result.from(0, column), addend.from(0, column)}.compute(
                rows, columns, panels.rows);
        });
    }

    TrainedLayer source_;
    Layout in_, out_;
    Index first_;
    Panels by_input_, by_output_;
    Buffer<Vec> transposed_, weight_, bias_;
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
