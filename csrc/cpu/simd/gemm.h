// The one matrix product: result = left × right + addend, where each column of right, addend and result is a vector.
// Every element is summed over the depth in rising order, so its value doesn't depend on the tile that it falls in.

constexpr Index TILE_ROWS = 6, TILE_COLUMNS = 2;  // Twelve sums and three operands fill AVX2's registers.

alignas(64) constexpr Vec ZERO_VECTOR{};
constexpr Grid<const Vec> NOTHING{&ZERO_VECTOR, 0, 0};

template <class Left, class Right>
struct Product {
    Grid<const Left> left;    // rows × depth
    Grid<const Right> right;  // depth × columns
    Grid<Vec> result;         // rows × columns
    Grid<const Vec> addend = NOTHING;

    void compute(Index rows, Index columns, Index depth) const {
        Index column = 0;
        for (; column + TILE_COLUMNS <= columns; column += TILE_COLUMNS) strip<TILE_COLUMNS>(rows, column, depth);
        for (; column < columns; ++column) strip<1>(rows, column, depth);
    }

private:
    template <Index COLUMNS>
    [[gnu::noinline]] void strip(Index rows, Index column, Index depth) const {
        Index row = 0;
        // Eight rows go as four and four: a tile of two has too few sums to keep the multipliers busy.
        for (; rows - row >= TILE_ROWS && rows - row != 8; row += TILE_ROWS)
            tile<TILE_ROWS, COLUMNS>(row, column, depth);
        for (; rows - row == 8 || rows - row == 4; row += 4) tile<4, COLUMNS>(row, column, depth);
        switch (rows - row) {
            case 5: return tile<5, COLUMNS>(row, column, depth);
            case 3: return tile<3, COLUMNS>(row, column, depth);
            case 2: return tile<2, COLUMNS>(row, column, depth);
            case 1: return tile<1, COLUMNS>(row, column, depth);
        }
    }

    template <Index ROWS, Index COLUMNS>
    [[gnu::always_inline]] void tile(Index first_row, Index first_column, Index depth) const {
        const auto a = left.from(first_row, 0);
        const auto b = right.from(0, first_column);
        Vec sums[ROWS][COLUMNS]{};
        for (Index inner = 0; inner < depth; ++inner)
#pragma GCC unroll 6
            for (Index row = 0; row < ROWS; ++row)
#pragma GCC unroll 2
                for (Index column = 0; column < COLUMNS; ++column)
                    sums[row][column] = fma(splat(a(row, inner)), b(inner, column), sums[row][column]);
        const auto extra = addend.from(first_row, first_column);
        const auto out = result.from(first_row, first_column);
#pragma GCC unroll 6
        for (Index row = 0; row < ROWS; ++row)
#pragma GCC unroll 2
            for (Index column = 0; column < COLUMNS; ++column)
                out(row, column) = sums[row][column] + extra(row, column);
    }
};

template <class Left, class Right>
inline Product<Left, Right> product_of(Grid<const Left> left, Grid<const Right> right, Rows result,
                                       Grid<const Vec> addend = NOTHING) {
    return {left, right, result, addend};
}
