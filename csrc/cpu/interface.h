// What every instruction-set path offers. Arrays are dense and row-major, and the Python caller has checked them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace bgtool::cpu {

using Index = std::ptrdiff_t;

struct LinearWeights {
    const float* weight;  // (outputs, inputs)
    const float* bias;
    Index outputs, inputs;
};

struct SamplerWeights {
    std::vector<LinearWeights> layers;  // embed; qkv, mix, up and down of each block; head
    const float* position;              // (horizon, width)
    const float* level_modulation;      // (levels, slots, width)
    std::vector<float> sigmas;
    Index horizon, heads;
};

struct TrainedLayer : LinearWeights {  // A layer norm has one input.
    float *weight_gradient, *bias_gradient;
};

struct MlpWeights {
    std::vector<TrainedLayer> layers;  // A frozen layer has no gradients.
    const float* frequencies;
    Index frequency_count, waves;
    bool norm;
};

struct DenoiserWeights {
    std::vector<TrainedLayer> layers;  // As the sampler's.
    Index horizon, heads;
};

template <class Element, std::size_t COUNT>
using Inputs = std::array<Element*, COUNT>;

// `memory` carries `memory_size` floats, aligned to 64 bytes, from the forward pass to the backward pass. It is null
// where none follows, as is each gradient that isn't wanted.
template <class Weights, std::size_t COUNT>
struct Network {
    Index (*memory_size)(const Weights&, Index rows);
    void (*forward)(const Weights&, Inputs<const float, COUNT>, float* outputs, float* memory, Index rows, int threads);
    void (*backward)(const Weights&, const float* memory, const float* d_outputs, Inputs<float, COUNT> d_inputs,
                     Index rows, int threads);
};

struct SoapWeight {
    float* value;  // (rows, columns), as are the next three
    const float* gradient;
    float *momentum, *variance;
    const float *left, *right;  // A side that isn't rotated has no basis and no Gram matrix.
    float *left_gram, *right_gram;
    Index rows, columns;
};

struct SoapRates {
    float size, momentum, decay, epsilon;
};

struct DtWeights {
    // The return, state and action embeddings, their norm, the head's norm and the head; then for each block
    // attention_norm, qkv, mix, mlp_norm, up and down.
    std::vector<TrainedLayer> layers;
    const float* timestep_table;  // (timesteps, width)
    float* timestep_gradient;     // Zeroed by the caller.
    Index heads;
};

struct DtContext {
    const float *returns, *states, *actions;
    const std::int64_t* timesteps;
    Index batch, steps;
};

struct Candidates {
    const float *segment_q, *segment_reward, *rewards, *q_values;
    const std::uint8_t* terminals;
    const float* rank;
    Index segments, branches, horizon;
};

struct Search {
    virtual ~Search() = default;
    virtual void excess(const float* points, float radius, float* excess, Index rows, int threads) const = 0;
    virtual void neighbours(const float* points, Index count, std::int64_t* numbers, float* distances, Index rows,
                            int threads) const = 0;
};

struct Sampler {
    virtual ~Sampler() = default;
    virtual void run(const float* modulation, const float* noise, float* branches, Index conditions, Index repeats,
                     int threads) const = 0;
};

// The kernels as compiled for one instruction set. The factories copy what they are given.
struct Path {
    const char* name;
    bool has_bf16;
    Network<MlpWeights, 1> mlp;
    Network<DenoiserWeights, 3> denoiser;  // Of the scaled branches, the modulation and the position table.
    void (*soap_step)(const std::vector<SoapWeight>&, SoapRates, int threads);
    Search* (*search)(const float* anchors, Index count, Index dimensions);
    Sampler* (*sampler)(const SamplerWeights&);
    void (*filter)(const Candidates&, double gamma, float delta, float* errors, std::int64_t* best, int threads);
    double (*dt_gradients)(const DtWeights&, const DtContext&, const std::uint8_t* mask, double dropout,
                           std::uint64_t seed, bool rounded, int threads);
    void (*dt_act)(const DtWeights&, const DtContext&, float* actions, int threads);
};

namespace portable {
extern const Path path;
}
namespace avx2 {
extern const Path path;
}
namespace avx512 {
extern const Path path;
}
namespace avx512_bf16 {
extern const Path path;
}
namespace avx512_emulated {
extern const Path path;
}

}  // namespace bgtool::cpu
