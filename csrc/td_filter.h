// The arithmetic of bgtool/branches/filter.py, for the host and the device.
//
// `Value` is float, or a GCC vector of floats with one candidate in each lane. Nothing here branches on a value.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#define BGTOOL_INLINE __host__ __device__ __forceinline__
#else
// Always inlined, so that it is compiled for the caller's instruction set.
#define BGTOOL_INLINE inline __attribute__((always_inline))
#endif

namespace bgtool {

// bool for a float; lanes of all ones or all zeros for a vector.
template <class Value>
using MaskOf = decltype(Value{} < Value{});

// Eq. 12's error for one candidate: add its steps in order, then read `error`.
template <class Value>
struct TdError {
    Value earned{};
    Value target_sum{};
    MaskOf<Value> ended{};

    // `discount` is gamma^n at the n-th step, counting from 1.
    BGTOOL_INLINE void add_step(float discount, Value reward, Value q_value, MaskOf<Value> terminal) {
        // Selected, not multiplied by zero: a NaN after the terminal must not count.
        const Value gain = ended ? Value{} : discount * reward;
        const Value bootstrap = ended ? Value{} : discount * q_value;
        earned += gain;
        // Added and taken away again, as in the definition, so that a NaN in the last reward rejects the branch.
        target_sum += (earned - gain) + bootstrap;
        ended = ended | terminal;
    }

    BGTOOL_INLINE Value error(Value segment_q, Value segment_reward, int horizon) const {
        return (segment_q - segment_reward) - target_sum / static_cast<float>(horizon);
    }
};

// The candidate's rank if it may be chosen, and otherwise -inf. Never NaN.
template <class Value>
BGTOOL_INLINE Value eligible_rank(Value error, Value rank, float delta) {
    const Value never = Value{} - INFINITY;
    return ((error < delta) & (error > -delta) & (rank > never)) ? rank : never;
}

// The best of a segment's candidates, which may be offered in any order: ties go to the lowest index.
// `Index` is int, or a vector of as many 32-bit ints as `Value` has lanes.
template <class Value, class Index>
struct Best {
    Value rank = Value{} - INFINITY;
    Index index = Index{} - 1;

    // `other_rank` comes from `eligible_rank` or from another Best. At -inf it loses, since no index is below -1.
    BGTOOL_INLINE void offer(Value other_rank, Index other_index) {
        const auto wins = (other_rank > rank) | ((other_rank == rank) & (other_index < index));
        rank = wins ? other_rank : rank;
        index = wins ? other_index : index;
    }
};

}  // namespace bgtool
