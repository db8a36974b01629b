// Operands rounded to bfloat16, with two neighbouring inputs in each lane, as VDPBF16PS takes them.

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

private:
    // To nearest, ties to even, in the high half. A NaN is left alone, since the carry could turn it into zero.
    static Bits rounded(Vec value) {
        const Bits bits = (Bits)value;
        return value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits;
    }

    static Bits pair(Vec low, Vec high) { return rounded(low) >> 16 | (rounded(high) & 0xffff0000); }
};
