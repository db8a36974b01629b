// Any CPU: the compiler maps four-lane vectors to what the target has.
#include "paths/prelude.h"

namespace bgtool::cpu::portable {

constexpr char NAME[] = "portable";
constexpr Index LANES = 4;
#include "simd/types.h"

inline Vec fma(Vec a, Vec b, Vec c) {
#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
    for (Index lane = 0; lane < LANES; ++lane) c[lane] = std::fma(a[lane], b[lane], c[lane]);
    return c;
#else
    return a * b + c;
#endif
}

struct FlushDenormals {};  // Standard C++ has no such switch.
using FastOperands = Fp32Operands;

#include "paths/body.h"

}  // namespace bgtool::cpu::portable
