// The Python module bgtool._cpu. It trusts its addresses and sizes: call it through bgtool.backends.cpu.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "interface.h"

namespace py = pybind11;
using namespace bgtool::cpu;

namespace {

using Address = std::uintptr_t;
using Layers = std::vector<std::tuple<Address, Address, Index, Index>>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

template <class Element = float>
Element* at(Address address) {
    return reinterpret_cast<Element*>(address);
}

std::vector<LinearWeights> linear_weights(const Layers& layers) {
    std::vector<LinearWeights> result;
    for (const auto& [weight, bias, outputs, inputs] : layers) result.push_back({at(weight), at(bias), outputs, inputs});
    return result;
}

// The paths that run on this CPU, fastest first.
std::vector<const Path*> paths() {
    std::vector<const Path*> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
            __builtin_cpu_supports("avx512bf16"))
            found.push_back(&avx512::path);
        found.push_back(&avx2::path);
    }
#endif
    found.push_back(&portable::path);
#ifdef BGTOOL_EMULATE_AVX512
    found.push_back(&avx512_emulated::path);
#endif
    return found;
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
    py::class_<Mlp>(module, "Mlp").def(
        "run",
        [](const Mlp& mlp, Address inputs, Address outputs, Index rows, int threads) {
            mlp.run(at(inputs), at(outputs), rows, threads);
        },
        WithoutGil());

    py::class_<Support>(module, "Support").def(
        "run",
        [](const Support& support, Address points, Address excess, Index rows, int threads) {
            support.run(at(points), at(excess), rows, threads);
        },
        WithoutGil());

    py::class_<Sampler>(module, "Sampler").def(
        "run",
        [](const Sampler& sampler, Address modulation, Address noise, Address branches, Index conditions,
           Index repeats, int threads) {
            sampler.run(at(modulation), at(noise), at(branches), conditions, repeats, threads);
        },
        WithoutGil());

    py::class_<Path>(module, "Path")
        .def_readonly("name", &Path::name)
        .def_readonly("bf16_sampler", &Path::bf16_sampler)
        .def("mlp",
             [](const Path& path, const Layers& layers, std::vector<float> frequencies, Index waves, bool norm) {
                 return path.mlp({linear_weights(layers), frequencies, waves, norm});
             })
        .def("support",
             [](const Path& path, Address anchors, Index count, Index dimensions, float radius) {
                 return path.support(at(anchors), count, dimensions, radius);
             })
        .def("sampler", [](const Path& path, const Layers& layers, Address position, Address level_modulation,
                           std::vector<float> sigmas, Index horizon, Index heads) {
            return path.sampler({linear_weights(layers), at(position), at(level_modulation), sigmas, horizon, heads});
        });

    module.def("paths", paths, py::return_value_policy::reference);
}
