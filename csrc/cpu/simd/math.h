// Elementary functions on vectors, good to about one unit in the last place. A NaN stays a NaN.

constexpr float NORM_EPSILON = 1e-5f;  // torch's default for layer_norm
constexpr float ROUNDER = 0x1.8p23f;   // Adding it leaves the nearest integer in the low bits.

// Templates, so that a path's own overloads win.
template <class Vector>
inline Vector at_least(Vector value, Vector floor) {
    return floor > value ? floor : value;
}
template <class Vector>
inline Vector at_most(Vector value, Vector ceiling) {
    return ceiling < value ? ceiling : value;
}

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

// results[at] = finish(values[at], exp(values[at] * scale)) for GROUP vectors, stage by stage: one alone is a chain of
// dependent operations, and too long for the core to overlap with the next.
template <Index GROUP, class Finish>
[[gnu::always_inline]] inline void exponentiate_group(const Vec* values, Vec* results, float scale, Finish finish) {
    constexpr float LIMIT = 50;  // Within it, neither the result nor its products with ordinary numbers are denormal.
    constexpr float COEFFICIENTS[]{
        0.00138146023f, 0.00836871564f, 0.041668389f, 0.166665211f, 0.49999994f, 1, 1};  // Minimax on ±ln(2)/2.
    Vec shifted[GROUP], rest[GROUP], series[GROUP];
    for (Index at = 0; at < GROUP; ++at) rest[at] = at_most(at_least(values[at] * scale, splat(-LIMIT)), splat(LIMIT));
    for (Index at = 0; at < GROUP; ++at) shifted[at] = fma(rest[at], splat(1.44269504f), splat(ROUNDER + 127));
    for (const float part : {0.693359375f, -2.12194440e-4f})  // ln 2
        for (Index at = 0; at < GROUP; ++at) rest[at] = fma(shifted[at] - (ROUNDER + 127), splat(-part), rest[at]);
    for (Index at = 0; at < GROUP; ++at) series[at] = splat(COEFFICIENTS[0]);
#pragma GCC unroll 6
    for (Index term = 1; term < 7; ++term)
        for (Index at = 0; at < GROUP; ++at) series[at] = fma(series[at], rest[at], splat(COEFFICIENTS[term]));
    for (Index at = 0; at < GROUP; ++at) results[at] = finish(values[at], series[at] * (Vec)((Bits)shifted[at] << 23));
}

template <class Finish>
inline void exponentiate(const Vec* values, Vec* results, Index count, float scale, Finish finish) {
    Index at = 0;
    for (; at + 4 <= count; at += 4) exponentiate_group<4>(values + at, results + at, scale, finish);
    for (; at < count; ++at) exponentiate_group<1>(values + at, results + at, scale, finish);
}

inline void apply_exp(Vec* values, Index count, float scale) {
    exponentiate(values, values, count, scale, [](Vec, Vec power) { return power; });
}

inline void apply_silu(const Vec* values, Vec* results, Index count) {
    exponentiate(values, results, count, -1, [](Vec value, Vec power) { return value / (1.f + power); });
}

inline void apply_sigmoid(const Vec* values, Vec* results, Index count) {
    exponentiate(values, results, count, -1, [](Vec, Vec power) { return 1.f / (1.f + power); });
}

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
