// The kernels, included once inside each path's namespace after it has defined NAME, simd/types.h, `fma`,
// `FlushDenormals` and `FastOperands`.
#include "simd/math.h"
#include "simd/across.h"
#include "simd/memory.h"
#include "simd/gemm.h"
#include "simd/dense.h"

#include "kernels/lanes.h"
#include "kernels/live.h"
#include "kernels/mlp.h"
#include "kernels/denoiser_parts.h"
#include "kernels/denoiser.h"
#include "kernels/sampler.h"
#include "kernels/search.h"
#include "kernels/filter.h"
#include "kernels/soap.h"

#include "kernels/dt/rows.h"
#include "kernels/dt/linear.h"
#include "kernels/dt/dropout.h"
#include "kernels/dt/attention.h"
#include "kernels/dt/block.h"
#include "kernels/dt/network.h"
#include "kernels/dt/batch.h"

template <class Interface, class Kernel, class... Arguments>
Interface* create(Arguments... arguments) {
    return new Kernel(arguments...);
}

template <class Kernel, class Weights>
Index memory_size(const Weights& weights, Index rows) {
    return Kernel(weights).memory_size(rows);
}

template <class Kernel, class Weights, class... Arguments>
void forward(const Weights& weights, Arguments... arguments) {
    Kernel(weights).forward(arguments...);
}

template <class Kernel, class Weights, class... Arguments>
void backward(const Weights& weights, Arguments... arguments) {
    Kernel(weights).backward(arguments...);
}

constinit const Path path{
    NAME,
    !std::is_same_v<FastOperands, Fp32Operands>,
    {memory_size<LaneMlp>, forward<LaneMlp>, backward<LaneMlp>},
    {memory_size<LaneDenoiser>, forward<LaneDenoiser>, backward<LaneDenoiser>},
    soap_step,
    create<Search, BoxTree>,
    create<Sampler, HeunSampler>,
    filter_branches,
    dt_gradients,
    dt_act,
};
