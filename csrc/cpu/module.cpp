// The Python module bgtool._cpu. It trusts its addresses and sizes: call it through bgtool.backends.cpu.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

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
using Dt = std::tuple<TrainedLayers, Address, Address, Index>;
using Context = std::tuple<Address, Address, Address, Address, Index, Index>;
using Mlp = std::tuple<TrainedLayers, Address, Index, Index, bool>;
using Denoiser = std::tuple<TrainedLayers, Index, Index>;
using SoapWeights = std::vector<std::tuple<std::array<Address, 8>, Index, Index>>;

std::vector<TrainedLayer> trained_layers(const TrainedLayers& layers) {
    std::vector<TrainedLayer> result;
    for (const auto& [weight, bias, outputs, inputs, weight_gradient, bias_gradient] : layers)
        result.push_back({{at(weight), at(bias), outputs, inputs}, at(weight_gradient), at(bias_gradient)});
    return result;
}

MlpWeights weights_of(const Mlp& mlp) {
    const auto& [layers, frequencies, frequency_count, waves, norm] = mlp;
    return {trained_layers(layers), at(frequencies), frequency_count, waves, norm};
}

DenoiserWeights weights_of(const Denoiser& denoiser) {
    const auto& [layers, horizon, heads] = denoiser;
    return {trained_layers(layers), horizon, heads};
}

template <class Element, std::size_t COUNT>
Inputs<Element, COUNT> each_at(const std::array<Address, COUNT>& addresses) {
    Inputs<Element, COUNT> result;
    std::ranges::transform(addresses, result.begin(), at<Element>);
    return result;
}

template <class Described, class Weights, std::size_t COUNT>
void bind_network(py::module_& module, const char* name) {
    using Kernel = Network<Weights, COUNT>;
    using Addresses = std::array<Address, COUNT>;
    py::class_<Kernel>(module, name)
        .def("memory", [](const Kernel& kernel, const Described& network,
                          Index rows) { return kernel.memory_size(weights_of(network), rows); })
        .def(
            "forward",
            [](const Kernel& kernel, const Described& network, Addresses inputs, Address outputs, Address memory,
               Index rows, int threads) {
                kernel.forward(weights_of(network), each_at<const float>(inputs), at(outputs), at(memory), rows,
                               threads);
            },
            WithoutGil())
        .def(
            "backward",
            [](const Kernel& kernel, const Described& network, Address memory, Address d_outputs, Addresses d_inputs,
               Index rows, int threads) {
                kernel.backward(weights_of(network), at(memory), at(d_outputs), each_at<float>(d_inputs), rows,
                                threads);
            },
            WithoutGil());
}

std::vector<SoapWeight> soap_weights(const SoapWeights& weights) {
    std::vector<SoapWeight> result;
    for (const auto& [addresses, rows, columns] : weights) {
        const auto [value, gradient, momentum, variance, left, right, left_gram, right_gram] = addresses;
        result.push_back({at(value), at(gradient), at(momentum), at(variance), at(left), at(right), at(left_gram),
                          at(right_gram), rows, columns});
    }
    return result;
}

DtWeights dt_weights(const Dt& network) {
    const auto& [layers, table, table_gradient, heads] = network;
    return {trained_layers(layers), at(table), at(table_gradient), heads};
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
            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
            if (__builtin_cpu_supports("avx512bf16")) found.push_back(&avx512_bf16::path);
#ifndef BGTOOL_EMULATE_AVX512
            found.push_back(&avx512::path);
#endif
        }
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
    bind_network<Mlp, MlpWeights, 1>(module, "Mlp");
    bind_network<Denoiser, DenoiserWeights, 3>(module, "Denoiser");

    py::class_<Search>(module, "Search")
        .def(
            "excess",
            [](const Search& search, Address points, float radius, Address excess, Index rows, int threads) {
                search.excess(at(points), radius, at(excess), rows, threads);
            },
            WithoutGil())
        .def(
            "neighbours",
            [](const Search& search, Address points, Index count, Address numbers, Address distances, Index rows,
               int threads) {
                search.neighbours(at(points), count, at<std::int64_t>(numbers), at(distances), rows, threads);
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
        .def_readonly("has_bf16", &Path::has_bf16)
        .def_readonly("mlp", &Path::mlp)
        .def_readonly("denoiser", &Path::denoiser)
        .def(
            "soap_step",
            [](const Path& path, const SoapWeights& weights, float size, float momentum, float decay, float epsilon,
               int threads) { path.soap_step(soap_weights(weights), {size, momentum, decay, epsilon}, threads); },
            WithoutGil())
        .def("search", [](const Path& path, Address anchors, Index count,
                          Index dimensions) { return path.search(at(anchors), count, dimensions); })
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
            [](const Path& path, const Dt& network, const Context& context, Address mask, double dropout,
               std::uint64_t seed, bool rounded, int threads) {
                return path.dt_gradients(dt_weights(network), dt_context(context), at<std::uint8_t>(mask), dropout,
                                         seed, rounded, threads);
            },
            WithoutGil())
        .def(
            "dt_act",
            [](const Path& path, const Dt& network, const Context& context, Address actions, int threads) {
                path.dt_act(dt_weights(network), dt_context(context), at(actions), threads);
            },
            WithoutGil());

    module.def("paths", paths, py::return_value_policy::reference);
}
