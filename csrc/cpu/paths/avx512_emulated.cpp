// For tests on any CPU: avx512.cpp with its two intrinsics in software.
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

struct FlushDenormals {};
#include "simd/bf16.h"
using SamplerOperands = Bf16Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::avx512_emulated
