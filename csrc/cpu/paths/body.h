// The kernels, included once inside each path's namespace after it has defined NAME, simd/types.h, `fma`,
// `FlushDenormals` and `SamplerOperands`.
#include "simd/math.h"
#include "simd/across.h"
#include "simd/memory.h"
#include "simd/gemm.h"
#include "simd/dense.h"

#include "kernels/lanes.h"
#include "kernels/mlp.h"
#include "kernels/sampler.h"
#include "kernels/search.h"
#include "kernels/filter.h"
#include "kernels/soap.h"

#include "kernels/dt/rows.h"
#include "kernels/dt/dropout.h"
#include "kernels/dt/attention.h"
#include "kernels/dt/block.h"
#include "kernels/dt/network.h"
#include "kernels/dt/batch.h"

template <class Interface, class Kernel, class... Arguments>
Interface* create(Arguments... arguments) {
    return new Kernel(arguments...);
}

constinit const Path path{
    NAME,
    !std::is_same_v<SamplerOperands, Fp32Operands>,
    mlp_memory,
    mlp_forward,
    mlp_backward,
    soap_step,
    create<Search, BoxTree>,
    create<Sampler, HeunSampler>,
    filter_branches,
    dt_gradients,
    dt_act,
};
