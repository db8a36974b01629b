#ifdef __x86_64__
#include "paths/prelude.h"
#include "paths/x86.h"

BGTOOL_BEGIN_TARGET("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")
namespace bgtool::cpu::avx512_bf16 {

constexpr char NAME[] = "avx512-bf16";
constexpr Index LANES = 16;
#include "simd/types.h"

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec fma(Bits a, Bits b, Vec c) { return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b); }
inline Bits to_bf16(Vec first, Vec second) { return (Bits)_mm512_cvtne2ps_pbh(second, first); }

#include "simd/bf16.h"
using FastOperands = Bf16Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::avx512_bf16
BGTOOL_END_TARGET
#endif
