// Elementary functions on vectors, good to about one unit in the last place. A NaN stays a NaN.

constexpr float NORM_EPSILON = 1e-5f;  // torch's default for layer_norm
constexpr float ROUNDER = 0x1.8p23f;   // Adding it leaves the nearest integer in the low bits.

inline Vec at_least(Vec value, Vec floor) { return floor > value ? floor : value; }
inline Vec at_most(Vec value, Vec ceiling) { return ceiling < value ? ceiling : value; }

inline Vec sqrt(Vec value) {
    for (Index lane = 0; lane < LANES; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
    return value;
}

// Coefficients go from the constant term up.
template <class... Higher>
inline Vec polynomial(Vec x, float constant, Higher... higher) {
    if constexpr (sizeof...(higher) == 0) return splat(constant);
    else return fma(polynomial(x, higher...), x, splat(constant));
}

// The argument is clamped to where neither the result nor its products with ordinary numbers are denormal.
inline Vec exp(Vec x) {
    x = at_most(at_least(x, splat(-50.f)), splat(50.f));
    const Vec shifted = fma(x, splat(1.44269504f), splat(ROUNDER + 127));
    const Vec power = shifted - (ROUNDER + 127);
    const Vec rest = fma(power, splat(2.12194440e-4f), fma(power, splat(-0.693359375f), x));  // ln 2 in two parts
    return polynomial(rest, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040) *
           (Vec)((Bits)shifted << 23);
}

inline Vec silu(Vec x) { return x / (1.f + exp(-x)); }

inline void sine_and_cosine(Vec angle, Vec& sine, Vec& cosine) {
    const Vec shifted = fma(angle, splat(0.636619772f), splat(ROUNDER));
    const Vec quarters = shifted - ROUNDER;
    Vec rest = angle;
    for (float part : {1.5703125f, 4.83751297e-4f, 7.54978995e-8f}) rest = fma(quarters, splat(-part), rest);  // π/2
    const Vec square = rest * rest;
    const Vec odd = fma(polynomial(square, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880), square * rest, rest);
    const Vec even = polynomial(square, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320, -1.f / 3628800);
    const Bits quadrant = (Bits)shifted;
    const Ints swapped = (quadrant & 1) != 0;
    sine = (Vec)((Bits)(swapped ? even : odd) ^ (quadrant & 2) << 30);
    cosine = (Vec)((Bits)(swapped ? odd : even) ^ ((quadrant + 1) & 2) << 30);
    for (Index lane = 0; lane < LANES; ++lane)
        if (std::abs(angle[lane]) > 4096) [[unlikely]] {  // Three parts of π/2 are too few out here.
            sine[lane] = std::sin(angle[lane]);
            cosine[lane] = std::cos(angle[lane]);
        }
}

// The sum of term(0) to term(count - 1), in four chains to hide the latency of addition.
template <class Term>
inline Vec sum_of(Index count, Term term) {
    Vec sums[4]{};
    Index index = 0;
    for (; index + 4 <= count; index += 4)
        for (Index chain = 0; chain < 4; ++chain) sums[chain] += term(index + chain);
    for (; index < count; ++index) sums[0] += term(index);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

inline void apply_silu(Vec* values, Index count) {
    for (Index index = 0; index < count; ++index) values[index] = silu(values[index]);
}
