// A linear layer over the rows of one sequence. Its methods take scratch for packed operands, or null for float32.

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

// Calls work(the operands that `packed` asks for).
template <class Work>
inline void with_operands(const Bits* packed, Work work) {
    if (packed) work(FastOperands{});
    else work(Fp32Operands{});
}

// The right side of a product, in panels.
class RowFactor : public Panels {
public:
    explicit RowFactor(Panels panels) : Panels(panels), values_(size()) {}

    Vec& operator()(Index row, Index column) const { return values_[place(row, column)]; }

    // Once the values are set.
    void pack() {
        packed_ = Buffer<Bits>(packed_size() * ceil_divide(vectors, TILE_COLUMNS), UNSET);
        for_each(values_, [&](Rows panel, Index column, Index) {
            fast_.push_back(
                FastOperands::across_rows(panel, rows, TILE_COLUMNS, packed_ + column / TILE_COLUMNS * packed_size()));
        });
    }

    void multiply(Rows left, Rows result, Grid<const Vec> addend, Index count, Bits* packed) const {
        with_operands(packed, [&]<class Operands>(Operands) {
            const auto factors = elements(Operands::along_rows(left, count, vectors_for(rows), packed));
            for_each(values_, [&](Rows panel, Index column, Index columns) {
                const auto right = [&] {
                    if constexpr (Operands::GROUP == 1) return Grid<const Vec>(panel);
                    else return fast_[column / TILE_COLUMNS];
                }();
                product_of(factors, right, result.from(0, column), addend.from(0, column))
                    .compute(count, columns, ceil_divide(rows, Operands::GROUP));
            });
        });
    }

private:
    Index packed_size() const { return (rows + 1) * (TILE_COLUMNS + 1) / 2; }

    Buffer<Vec> values_;
    Buffer<Bits> packed_;
    std::vector<decltype(FastOperands::across_rows({}, 0, 0, nullptr))> fast_;
};

class RowLinear {
public:
    // The layer that gives the source's outputs from number `first` on.
    RowLinear(const TrainedLayer& source, Layout in, Layout out, GradientPlan& plan, Index first = 0)
        : source_(source),
          in_(in),
          out_(out),
          first_(first),
          by_input_({in.span(), out.vectors()}),
          by_output_({plan.wanted ? out.span() : 0, in.vectors()}),
          bias_(out.vectors()),
          weight_at_(plan.reserve(Panels{out.span(), in.vectors()}.size())),
          bias_at_(plan.reserve(out.vectors())) {
        out.spread(source.bias + first, bias_);
        const Buffer<Vec> row(in.vectors());
        for (Index output = 0; output < out.size(); ++output) {
            in.spread(source.weight + (first + output) * in.size(), row);
            const Index place = out.place(output);
            float* column = floats(&by_input_(0, place / LANES)) + place % LANES;
            for (Index input = 0; input < by_input_.rows; ++input)
                column[input * TILE_COLUMNS * LANES] = floats(row)[input];
            if (plan.wanted)
                for (Index at = 0; at < row.size(); ++at) by_output_(place, at) = row[at];
        }
        if (plan.rounded) by_input_.pack(), by_output_.pack();
    }

    // The scratch for so many rows, of so many vectors in the input and the output together.
    static Index scratch_size(Index rows, Index vectors) { return (rows + 1) * (vectors + 2); }

    void forward(Rows input, Rows output, Index rows, Bits* packed = nullptr) const {
        by_input_.multiply(input, output, {bias_, 0}, rows, packed);
    }

    void add_gradient(Rows input, Rows d_output, Index rows, Vec* gradient, Bits* packed = nullptr) const {
        with_operands(packed, [&]<class Operands>(Operands) {
            const Index depth = ceil_divide(rows, Operands::GROUP);
            const auto right = Operands::across_rows(input, rows, in_.vectors(), packed);
            Bits* const rest = packed ? packed + depth * (in_.vectors() + 1) : nullptr;
            const auto left = elements(Operands::across_rows(d_output, rows, out_.vectors(), rest)).transposed();
            by_output_.for_each(gradient + weight_at_, [&](Rows panel, Index column, Index columns) {
                product_of(left, right.from(0, column), panel, panel).compute(by_output_.rows, columns, depth);
            });
        });
        for (Index at = 0; at < bias_.size(); ++at)
            gradient[bias_at_ + at] += sum_of(rows, [=](Index row) { return d_output[row][at]; });
    }

    void backward(Rows input, Rows d_output, Rows d_input, Index rows, Vec* gradient, Bits* packed = nullptr,
                  Grid<const Vec> addend = NOTHING) const {
        by_output_.multiply(d_output, d_input, addend, rows, packed);
        add_gradient(input, d_output, rows, gradient, packed);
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
    TrainedLayer source_;
    Layout in_, out_;
    Index first_;
    RowFactor by_input_, by_output_;
    Buffer<Vec> bias_;
    Index weight_at_, bias_at_;
};
