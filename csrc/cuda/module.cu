// bgtool._cuda. Python owns the tensors and passes their addresses, their device and its current stream.
#include <cuda_runtime.h>
#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>

#include "filter_kernels.cuh"

namespace {

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // Clears it, or the next launch would report it again.
    throw std::runtime_error(std::string("CUDA filter: ") + cudaGetErrorString(status));
}

template <class Item>
Item* at(uintptr_t address) {
    return reinterpret_cast<Item*>(address);
}

struct LaunchOn {
    cudaStream_t stream;

    template <class... Arguments>
    void operator()(void (*kernel)(Arguments...), unsigned blocks, int shared_bytes, Arguments... arguments) const {
        void* addresses[] = {&arguments...};
        check(cudaLaunchKernel(kernel, blocks, bgtool::kThreads, addresses, shared_bytes, stream));
    }
};

void filter_branches(uintptr_t segment_q, uintptr_t segment_reward, uintptr_t rewards, uintptr_t q_values,
                     uintptr_t terminals, uintptr_t rank, uintptr_t errors, uintptr_t best, int64_t segments,
                     int branches, int horizon, double gamma, float delta, int device, uintptr_t stream) {
    check(cudaSetDevice(device));
    bgtool::run_filter({at<float>(segment_q), at<float>(segment_reward), at<float>(rewards), at<float>(q_values),
                        at<bool>(terminals), at<float>(rank), at<float>(errors), at<int64_t>(best), segments, branches,
                        horizon, gamma, delta},
                       LaunchOn{reinterpret_cast<cudaStream_t>(stream)});
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
    module.def("filter_branches", &filter_branches, "Queue the TD(n) filter on a stream.");
}
