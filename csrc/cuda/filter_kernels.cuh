// The TD(n) filter's two kernels and their launch shapes. Plain enough to run on the host too, where the tests do.
#pragma once

#include <cstdint>

#include "../td_filter.h"

namespace bgtool {

constexpr int kThreads = 128;
constexpr int kWarpLanes = 32;
constexpr int kStepBytes = 2 * sizeof(float) + sizeof(bool);
// What a block gets without asking. Longer horizons are read from device memory directly.
constexpr int kLongestStagedHorizon = 48 * 1024 / (kThreads * kStepBytes);

// Contiguous arrays, shaped as in bgtool/branches/filter.py.
struct FilterJob {
    const float* segment_q;
    const float* segment_reward;
    const float* rewards;
    const float* q_values;
    const bool* terminals;
    const float* rank;
    float* errors;
    int64_t* best;
    int64_t segments;
    int branches;
    int horizon;
    double gamma;
    float delta;
};

extern __shared__ uint4 staging[];

// The whole block copies `count` items, 16 bytes to a thread where the source is aligned.
template <class Item>
__device__ __forceinline__ const Item* stage(Item* target, const Item* source, int count) {
    constexpr int kItemsInWord = sizeof(uint4) / sizeof(Item);
    const int words = reinterpret_cast<uintptr_t>(source) % sizeof(uint4) ? 0 : count / kItemsInWord;
    for (int word = threadIdx.x; word < words; word += kThreads)
        reinterpret_cast<uint4*>(target)[word] = reinterpret_cast<const uint4*>(source)[word];
    for (int item = words * kItemsInWord + threadIdx.x; item < count; item += kThreads) target[item] = source[item];
    return target;
}

// A thread for each candidate. Its steps are adjacent in memory, so coalescing takes a pass through shared memory.
template <bool kStaged>
__global__ void __launch_bounds__(kThreads) error_kernel(const FilterJob job) {
    const int64_t first = int64_t{blockIdx.x} * kThreads;
    const int64_t remaining = job.segments * job.branches - first;
    const int count = remaining < kThreads ? remaining : kThreads;
    const float* rewards = job.rewards + first * job.horizon;
    const float* q_values = job.q_values + first * job.horizon;
    const bool* terminals = job.terminals + first * job.horizon;
    if constexpr (kStaged) {
        float* const floats = reinterpret_cast<float*>(staging);
        const int capacity = kThreads * job.horizon, steps = count * job.horizon;
        rewards = stage(floats, rewards, steps);
        q_values = stage(floats + capacity, q_values, steps);
        terminals = stage(reinterpret_cast<bool*>(floats + 2 * capacity), terminals, steps);
        __syncthreads();
    }
    const int thread = threadIdx.x;
    if (thread >= count) return;
    TdError<float> td;
    double discount = 1;
    for (int step = thread * job.horizon; step < (thread + 1) * job.horizon; ++step) {
        discount *= job.gamma;
        td.add_step(static_cast<float>(discount), rewards[step], q_values[step], terminals[step]);
    }
    const int64_t segment = (first + thread) / job.branches;
    job.errors[first + thread] = td.error(job.segment_q[segment], job.segment_reward[segment], job.horizon);
}

// `lanes` adjacent threads for each segment: a power of two, up to a warp.
__global__ void __launch_bounds__(kThreads) best_kernel(const FilterJob job, const int lanes) {
    const int64_t segment = int64_t{blockIdx.x} * (kThreads / lanes) + threadIdx.x / lanes;
    const int lane = threadIdx.x % lanes;
    const bool exists = segment < job.segments;  // The others stay, since every lane must join a shuffle.
    Best<float, int> best;
    for (int branch = lane; exists && branch < job.branches; branch += lanes) {
        const int64_t candidate = segment * job.branches + branch;
        best.offer(eligible_rank(job.errors[candidate], job.rank[candidate], job.delta), branch);
    }
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        const float other_rank = __shfl_xor_sync(0xffffffff, best.rank, distance);
        best.offer(other_rank, __shfl_xor_sync(0xffffffff, best.index, distance));
    }
    if (exists && lane == 0) job.best[segment] = best.index;
}

// Calls `launch(kernel, blocks, shared_bytes, arguments...)` for each kernel in turn, with kThreads to a block.
template <class Launch>
void run_filter(const FilterJob& job, Launch launch) {
    const auto blocks = [](int64_t threads) { return static_cast<unsigned>((threads + kThreads - 1) / kThreads); };
    const int64_t candidates = job.segments * job.branches;
    if (candidates == 0) return;
    if (job.horizon <= kLongestStagedHorizon)
        launch(error_kernel<true>, blocks(candidates), kThreads * kStepBytes * job.horizon, job);
    else
        launch(error_kernel<false>, blocks(candidates), 0, job);
    int lanes = 1;
    while (lanes < kWarpLanes && lanes < job.branches) lanes *= 2;
    launch(best_kernel, blocks(job.segments * lanes), 0, job, lanes);
}

}  // namespace bgtool
