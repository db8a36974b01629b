// What the x86 paths share.
#pragma once

#include <immintrin.h>

namespace bgtool::cpu {

// Denormals count as zero while this lives: on many x86 cores each one costs over a hundred cycles.
class FlushDenormals {
public:
    FlushDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
    ~FlushDenormals() { _mm_setcsr(saved_); }

private:
    const unsigned saved_ = _mm_getcsr();
};

}  // namespace bgtool::cpu
