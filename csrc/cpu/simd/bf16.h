// Operands rounded to bfloat16, with two neighbouring inputs in each lane, as VDPBF16PS takes them.
// The path defines `to_bf16(first, second)`: all their lanes in order, rounded to nearest.

struct Bf16Operands {
    using Weight = std::uint32_t;
    static constexpr Index GROUP = 2;

    static Weight pack_weight(const float* weights, Index left) {
        return pair(splat(weights[0]), splat(left > 1 ? weights[1] : 0.f))[0];
    }

    static const Bits* pack_inputs(const Vec* inputs, Index size, Index columns, Bits* packed) {
        Bits* next = packed;
        for (Index column = 0; column < columns; ++column, inputs += size) {
            for (Index input = 0; input + 1 < size; input += 2) *next++ = pair(inputs[input], inputs[input + 1]);
            if (size % 2) *next++ = pair(inputs[size - 1], Vec{});
        }
        return packed;
    }

    // For a sum along each row. Here and below, `packed` needs room for (rows + 1) × (vectors + 1) / 2.
    static Grid<const Bits> along_rows(Rows source, Index rows, Index vectors, Bits* packed) {
        Bits* next = packed;
        for (Index row = 0; row < rows; ++row) {
            const Vec* values = source[row];
            for (Index at = 0; at + 1 < vectors; at += 2) *next++ = to_bf16(values[at], values[at + 1]);
            if (vectors % 2) *next++ = to_bf16(values[vectors - 1], Vec{});
        }
        return {packed, (vectors + 1) / 2};
    }

    // For a sum over the rows.
    static Grid<const Bits> across_rows(Rows source, Index rows, Index vectors, Bits* packed) {
        const Grid<Bits> result{packed, vectors | 1};  // An odd step spreads a column over the cache's sets.
        for (Index row = 0; row < rows; row += 2)
            for (Index at = 0; at < vectors; ++at)
                result[row / 2][at] = pair(source[row][at], row + 1 < rows ? source[row + 1][at] : Vec{});
        return result;
    }

private:
    using Halves = std::uint16_t __attribute__((vector_size(4 * LANES)));

    template <std::size_t... HALF>
    static Bits interleaved(Halves halves, std::index_sequence<HALF...>) {
        return (Bits)__builtin_shufflevector(halves, halves, (HALF / 2 + HALF % 2 * LANES)...);
    }

    static Bits pair(Vec low, Vec high) {
        return interleaved((Halves)to_bf16(low, high), std::make_index_sequence<2 * LANES>());
    }
};
