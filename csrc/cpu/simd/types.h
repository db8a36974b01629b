// Vectors of LANES elements, in the vector extension that GCC and clang share.

using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = std::int32_t __attribute__((vector_size(4 * LANES)));
using Bits = std::uint32_t __attribute__((vector_size(4 * LANES)));

constexpr float INFINITE = std::numeric_limits<float>::infinity();

inline Vec splat(float value) { return value - Vec{}; }
inline Bits splat(std::uint32_t value) { return value - Bits{}; }
inline Vec splat(Vec value) { return value; }

// How a linear layer holds the two sides of its product; see also bf16.h.
struct Fp32Operands {
    using Weight = float;
    static constexpr Index GROUP = 1;  // Neighbouring inputs that share 32 bits.

    static Weight pack_weight(const float* weights, Index) { return *weights; }
    static const Vec* pack_inputs(const Vec* inputs, Index, Index, Bits*) { return inputs; }
};
