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
    for (const auto& [weight, bias, outputs, inputs] : layers)
        result.push_back({at(weight), at(bias), outputs, inputs});
    return result;
}

using TrainedLayers = std::vector<std::tuple<Address, Address, Index, Index, Address, Address>>;
using Network = std::tuple<TrainedLayers, Address, Address, Index>;
using Context = std::tuple<Address, Address, Address, Address, Index, Index>;

DtWeights dt_weights(const Network& network) {
    const auto& [layers, table, table_gradient, heads] = network;
    DtWeights result{{}, at(table), at(table_gradient), heads};
    for (const auto& [weight, bias, outputs, inputs, weight_gradient, bias_gradient] : layers)
        result.layers.push_back({{at(weight), at(bias), outputs, inputs}, at(weight_gradient), at(bias_gradient)});
    return result;
}

DtContext dt_context(const Context& context) {
    const auto& [returns, states, actions, timesteps, batch, steps] = context;
    return {at(returns), at(states), at(actions), at<std::int64_t>(timesteps), batch, steps};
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
    py::class_<Mlp>(module, "Mlp")
        .def(
            "run",
            [](const Mlp& mlp, Address inputs, Address outputs, Index rows, int threads) {
                mlp.run(at(inputs), at(outputs), rows, threads);
            },
            WithoutGil());

    py::class_<Support>(module, "Support")
        .def(
            "run",
            [](const Support& support, Address points, Address excess, Index rows, int threads) {
                support.run(at(points), at(excess), rows, threads);
            },
            WithoutGil());

    py::class_<Sampler>(module, "Sampler")
        .def(
            "run",
            [](const Sampler& sampler, Address modulation, Address noise, Address branches, Index conditions,
               Index repeats,
               int threads) { sampler.run(at(modulation), at(noise), at(branches), conditions, repeats, threads); },
            WithoutGil());

    py::class_<Path>(module, "Path")
        .def_readonly("name", &Path::name)
        .def_readonly("bf16_sampler", &Path::bf16_sampler)
        .def("mlp",
             [](const Path& path, const Layers& layers, std::vector<float> frequencies, Index waves, bool norm) {
                 return path.mlp({linear_weights(layers), frequencies, waves, norm});
             })
        .def("support", [](const Path& path, Address anchors, Index count, Index dimensions,
                           float radius) { return path.support(at(anchors), count, dimensions, radius); })
        .def("sampler",
             [](const Path& path, const Layers& layers, Address position, Address level_modulation,
                std::vector<float> sigmas, Index horizon, Index heads) {
                 return path.sampler(
                     {linear_weights(layers), at(position), at(level_modulation), sigmas, horizon, heads});
             })
        .def(
            "filter",
            [](const Path& path, Address segment_q, Address segment_reward, Address rewards, Address q_values,
               Address terminals, Address rank, Index segments, Index branches, Index horizon, double gamma,
               float delta, Address errors, Address best, int threads) {
                path.filter({at(segment_q), at(segment_reward), at(rewards), at(q_values), at<std::uint8_t>(terminals),
                             at(rank), segments, branches, horizon},
                            gamma, delta, at(errors), at<std::int64_t>(best), threads);
            },
            WithoutGil())
        .def(
            "dt_gradients",
            [](const Path& path, const Network& network, const Context& context, Address mask, double dropout,
               std::uint64_t seed, int threads) {
                return path.dt_gradients(dt_weights(network), dt_context(context), at<std::uint8_t>(mask), dropout,
                                         seed, threads);
            },
            WithoutGil())
        .def(
            "dt_act",
            [](const Path& path, const Network& network, const Context& context, Address actions, int threads) {
                path.dt_act(dt_weights(network), dt_context(context), at(actions), threads);
            },
            WithoutGil());

    module.def("paths", paths, py::return_value_policy::reference);
}
