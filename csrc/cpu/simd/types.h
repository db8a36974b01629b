// Vectors of LANES elements, in the vector extension that GCC and clang share, and strided views.

using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = std::int32_t __attribute__((vector_size(4 * LANES)));
using Bits = std::uint32_t __attribute__((vector_size(4 * LANES)));

constexpr float INFINITE = std::numeric_limits<float>::infinity();

inline Vec splat(float value) { return value - Vec{}; }
inline Bits splat(std::uint32_t value) { return value - Bits{}; }
inline Vec splat(Vec value) { return value; }

// A step of zero repeats a row or a column.
template <class Element>
struct Grid {
    Element* data;
    Index row_step, column_step = 1;

    Element& operator()(Index row, Index column) const { return data[row * row_step + column * column_step]; }
    Grid from(Index row, Index column) const { return {&(*this)(row, column), row_step, column_step}; }
    Element* operator[](Index row) const { return data + row * row_step; }
    Grid transposed() const { return {data, column_step, row_step}; }
    operator Grid<const Element>() const
        requires(!std::is_const_v<Element>)
    {
        return {data, row_step, column_step};
    }
};

using Rows = Grid<Vec>;

// How a linear layer holds the two sides of its product; see also bf16.h.
struct Fp32Operands {
    using Weight = float;
    static constexpr Index GROUP = 1;  // Neighbouring inputs that share 32 bits.

    static Weight pack_weight(const float* weights, Index) { return *weights; }
    static const Vec* pack_inputs(const Vec* inputs, Index, Index, Bits*) { return inputs; }
    static Grid<const Vec> along_rows(Rows source, Index, Index, Bits*) { return source; }
    static Grid<const Vec> across_rows(Rows source, Index, Index, Bits*) { return source; }
};

// The elements of a grid of operands, one by one.
template <class Vector>
inline auto elements(Grid<const Vector> rows) {
    using Element = std::remove_cvref_t<decltype(Vector{}[0])>;
    return Grid<const Element>{reinterpret_cast<const Element*>(rows.data), rows.row_step * LANES};
}
