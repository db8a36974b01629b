// For tests on any CPU: avx512_bf16.cpp with its intrinsics in software.
#include "paths/prelude.h"

namespace bgtool::cpu::avx512_emulated {

constexpr char NAME[] = "avx512-emulated";
constexpr Index LANES = 16;
#include "simd/types.h"

inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

// VDPBF16PS adds the product of the high halves, then that of the low halves. Both products are exact.
inline Vec fma(Bits a, Bits b, Vec c) {
    return fma((Vec)(a << 16), (Vec)(b << 16), fma((Vec)(a & 0xffff0000), (Vec)(b & 0xffff0000), c));
}

// Ties go to even. A NaN is left alone, since the carry could turn it into zero.
inline Bits to_bf16(Vec first, Vec second) {
    const Vec both[] = {first, second};
    float values[2 * LANES];
    std::memcpy(values, both, sizeof both);
    std::uint16_t halves[2 * LANES];
    for (Index at = 0; at < 2 * LANES; ++at) {
        const auto bits = std::bit_cast<std::uint32_t>(values[at]);
        halves[at] = (std::isnan(values[at]) ? bits : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return std::bit_cast<Bits>(halves);
}

struct FlushDenormals {};
#include "simd/bf16.h"
using FastOperands = Bf16Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::avx512_emulated
