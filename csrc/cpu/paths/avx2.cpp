#ifdef __x86_64__
#include "paths/prelude.h"
#include "paths/x86.h"

BGTOOL_BEGIN_TARGET("avx2,fma")
namespace bgtool::cpu::avx2 {

constexpr char NAME[] = "avx2";
constexpr Index LANES = 8;
#include "simd/types.h"

inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec at_least(Vec value, Vec floor) { return _mm256_max_ps(floor, value); }
inline Vec at_most(Vec value, Vec ceiling) { return _mm256_min_ps(ceiling, value); }

using FastOperands = Fp32Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::avx2
BGTOOL_END_TARGET
#endif
