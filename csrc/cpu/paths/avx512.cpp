#ifdef __x86_64__
#include "paths/prelude.h"
#include "paths/x86.h"

BGTOOL_BEGIN_TARGET("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")
namespace bgtool::cpu::avx512 {

constexpr char NAME[] = "avx512";
constexpr Index LANES = 16;
#include "simd/types.h"

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

using FastOperands = Fp32Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::avx512
BGTOOL_END_TARGET
#endif
