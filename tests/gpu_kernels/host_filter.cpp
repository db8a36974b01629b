// Runs the CUDA filter's kernels on the host, with a real thread for each of a block's threads.
// Usage: host_filter SEGMENTS BRANCHES HORIZON GAMMA DELTA OFFSET < inputs > outputs
#include <sanitizer/asan_interface.h>

#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__
#define __launch_bounds__(threads)

struct alignas(16) uint4 { unsigned x, y, z, w; };
thread_local struct { unsigned x; } threadIdx, blockIdx;
void __syncthreads();
template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance);

#include "filter_kernels.cuh"

uint4 bgtool::staging[48 * 1024 / sizeof(uint4)];
std::barrier block_barrier(bgtool::kThreads);

void __syncthreads() { block_barrier.arrive_and_wait(); }

template <class Value>
Value __shfl_xor_sync(unsigned, Value value, int distance) {
    static Value lanes[bgtool::kThreads];
    lanes[threadIdx.x] = value;
    __syncthreads();
    const Value other = lanes[threadIdx.x ^ distance];
    __syncthreads();
    return other;
}

// `offset` items into its allocation, to misalign it.
template <class Item>
const Item* read(size_t count, size_t offset) {
    Item* const items = new Item[offset + count] + offset;
    if (std::fread(items, sizeof(Item), count, stdin) != count) std::abort();
    return items;
}

int main(int, char** arguments) {
    const int segments = std::atoi(arguments[1]), branches = std::atoi(arguments[2]), horizon = std::atoi(arguments[3]);
    const size_t candidates = segments * branches, steps = candidates * horizon, offset = std::atoi(arguments[6]);
    std::vector<float> errors(candidates);
    std::vector<int64_t> best(segments);
    const bgtool::FilterJob job{read<float>(segments, offset), read<float>(segments, offset), read<float>(steps, offset),
                                read<float>(steps, offset), read<bool>(steps, offset), read<float>(candidates, offset),
                                errors.data(), best.data(), segments, branches, horizon, std::atof(arguments[4]),
                                std::strtof(arguments[5], nullptr)};
    bgtool::run_filter(job, [](auto kernel, unsigned blocks, int shared_bytes, auto... values) {
        ASAN_POISON_MEMORY_REGION(bgtool::staging, sizeof bgtool::staging);
        ASAN_UNPOISON_MEMORY_REGION(bgtool::staging, shared_bytes);
        std::vector<std::jthread> threads;
        for (unsigned thread = 0; thread < bgtool::kThreads; ++thread)
            threads.emplace_back([=] {
                threadIdx.x = thread;
                for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
                    kernel(values...);
                    __syncthreads();
                }
            });
    });
    std::fwrite(best.data(), sizeof(int64_t), best.size(), stdout);
    std::fwrite(errors.data(), sizeof(float), errors.size(), stdout);
}
