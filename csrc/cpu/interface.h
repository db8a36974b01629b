// What every instruction-set path offers. Arrays are dense and row-major, and the Python caller has checked them.
#pragma once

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

struct MlpWeights {
    std::vector<LinearWeights> layers;
    std::vector<float> frequencies;
    Index waves;
    bool norm;
};

struct SamplerWeights {
    std::vector<LinearWeights> layers;  // embed; qkv, mix, up and down of each block; head
    const float* position;              // (horizon, width)
    const float* level_modulation;      // (levels, slots, width)
    std::vector<float> sigmas;
    Index horizon, heads;
};

struct Mlp {
    virtual ~Mlp() = default;
    virtual void run(const float* inputs, float* outputs, Index rows, int threads) const = 0;
};

struct Support {
    virtual ~Support() = default;
    virtual void run(const float* points, float* excess, Index rows, int threads) const = 0;
};

struct Sampler {
    virtual ~Sampler() = default;
    virtual void run(const float* modulation, const float* noise, float* branches, Index conditions, Index repeats,
                     int threads) const = 0;
};

// The kernels as compiled for one instruction set. The factories copy what they are given.
struct Path {
    const char* name;
    bool bf16_sampler;
    Mlp* (*mlp)(const MlpWeights&);
    Support* (*support)(const float* anchors, Index count, Index dimensions, float radius);
    Sampler* (*sampler)(const SamplerWeights&);
};

namespace portable { extern const Path path; }
namespace avx2 { extern const Path path; }
namespace avx512 { extern const Path path; }
namespace avx512_emulated { extern const Path path; }

}  // namespace bgtool::cpu
