// Matrices of plain floats, with any size and alignment, as torch holds them.

constexpr Index STRIP = TILE_COLUMNS * LANES;  // The floats across one tile of a product.

inline Vec load(const float* source) {
    Vec value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

inline void store(Vec value, float* target) { std::memcpy(target, &value, sizeof value); }

template <Index DISTANCE, std::size_t... LANE>
[[gnu::always_inline]] inline void transpose_square(Vec* square, std::index_sequence<LANE...> lanes) {
#pragma GCC unroll 16
    for (Index row = 0; row < LANES; ++row) {
        if (row & DISTANCE) continue;
        const Vec upper = square[row], lower = square[row | DISTANCE];
        square[row] = __builtin_shufflevector(upper, lower, (LANE & DISTANCE ? LANES + LANE - DISTANCE : LANE)...);
        square[row | DISTANCE] =
            __builtin_shufflevector(upper, lower, (LANE & DISTANCE ? LANES + LANE : LANE + DISTANCE)...);
    }
    if constexpr (DISTANCE > 1) transpose_square<DISTANCE / 2>(square, lanes);
}

// target(column, row) = source(row, column). Both have contiguous rows.
inline void transpose(Grid<const float> source, Index rows, Index columns, Grid<float> target) {
    const Index whole_rows = rows - rows % LANES, whole_columns = columns - columns % LANES;
    for (Index row = 0; row < whole_rows; row += LANES)
        for (Index column = 0; column < whole_columns; column += LANES) {
            Vec square[LANES];
#pragma GCC unroll 16
            for (Index at = 0; at < LANES; ++at) square[at] = load(source[row + at] + column);
            transpose_square<LANES / 2>(square, std::make_index_sequence<LANES>());
#pragma GCC unroll 16
            for (Index at = 0; at < LANES; ++at) store(square[at], target[column + at] + row);
        }
    for (Index row = 0; row < rows; ++row)
        for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
            target[column][row] = source[row][column];
}

// A product of such matrices. One strip of `right` at a time is copied into vectors, where it stays in cache.
class DenseProduct {
public:
    struct Shape {
        Index rows, columns, depth;
        bool lower = false;  // Only the lower triangle of the result is needed.
    };

    DenseProduct(Index most_rows, Index most_depth)
        : strip_(most_depth * TILE_COLUMNS, UNSET), sums_(most_rows * TILE_COLUMNS, UNSET) {}

    // result = left × right + kept × result, which isn't read if `kept` is 0. Rows or columns of `right` are
    // contiguous.
    void compute(Grid<const float> left, Grid<const float> right, Grid<float> result, Shape shape,
                 float kept = 0) const {
        for (Index column = 0; column < shape.columns; column += STRIP) {
            const Index size = std::min(STRIP, shape.columns - column), first = shape.lower ? column : 0;
            copy_strip(right.from(0, column), shape.depth, size);
            Product<float, Vec>{left.from(first, 0), {strip_, TILE_COLUMNS}, {sums_, TILE_COLUMNS}}.compute(
                shape.rows - first, vectors_for(size), shape.depth);
            write_sums(result.from(first, column), shape.rows - first, size, kept);
        }
    }

private:
    void copy_strip(Grid<const float> right, Index depth, Index size) const {
        float* const strip = floats(strip_);
        if (size < STRIP) std::fill_n(strip, depth * STRIP, 0.f);
        if (right.column_step != 1) return transpose(right.transposed(), size, depth, {strip, STRIP});
        for (Index row = 0; row < depth; ++row)
            if (size == STRIP) std::memcpy(strip + row * STRIP, right[row], sizeof(float[STRIP]));
            else std::copy_n(right[row], size, strip + row * STRIP);
    }

    void write_sums(Grid<float> result, Index rows, Index size, float kept) const {
        const float* sums = floats(sums_);
        for (Index row = 0; row < rows; ++row, sums += STRIP) {
            float* const target = result[row];
            Index at = 0;
            for (; at + LANES <= size; at += LANES)
                store(kept ? load(sums + at) + kept * load(target + at) : load(sums + at), target + at);
            for (; at < size; ++at) target[at] = kept ? sums[at] + kept * target[at] : sums[at];
        }
    }

    Buffer<Vec> strip_, sums_;
};
