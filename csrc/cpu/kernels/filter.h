// bgtool.branches.filter.filter_branches, with one candidate in each lane.

// Included inside the path's namespace, so that it is compiled for this path's vectors.
#include "td_filter.h"

// Each lane's element of rows that lie `stride` apart. Spare lanes repeat the last row.
template <class Vector, class Element>
[[gnu::always_inline]] inline Vector strided(const Element* first, Index stride, Index used) {
    Vector vector{};
#pragma GCC unroll 16
    for (Index lane = 0; lane < LANES; ++lane) vector[lane] = first[std::min(lane, used - 1) * stride];
    return vector;
}

// Eq. 12's errors of `used` candidates from number `first` on, which may belong to several segments.
[[gnu::always_inline]] inline void find_errors(const Candidates& of, const float* discounts, Index first, Index used,
                                               float* errors) {
    const Index horizon = of.horizon, start = first * horizon;
    bgtool::TdError<Vec> td;
    std::uint8_t any_terminal = 0;
    for (Index at = 0; at < used * horizon; ++at) any_terminal |= of.terminals[start + at];
    for (Index step = 0; step < horizon; ++step)
        td.add_step(discounts[step], strided<Vec>(of.rewards + start + step, horizon, used),
                    strided<Vec>(of.q_values + start + step, horizon, used),
                    any_terminal ? strided<Ints>(of.terminals + start + step, horizon, used) != 0 : Ints{});
    Index segment = first / of.branches;
    Vec q = splat(of.segment_q[segment]), reward = splat(of.segment_reward[segment]);
    for (Index lane; (lane = ++segment * of.branches - first) < used;) {
        const Ints later = lane_numbers() >= std::int32_t(lane);
        q = later ? splat(of.segment_q[segment]) : q;
        reward = later ? splat(of.segment_reward[segment]) : reward;
    }
    const Vec result = td.error(q, reward, int(horizon));
    std::memcpy(errors + first, &result, used * sizeof(float));
}

inline int choose_branch(const float* errors, const float* rank, Index branches, float delta) {
    bgtool::Best<Vec, Ints> in_lane;
    Index branch = 0;
    for (; branch + LANES <= branches; branch += LANES)
        in_lane.offer(bgtool::eligible_rank(strided<Vec>(errors + branch, 1, LANES),
                                            strided<Vec>(rank + branch, 1, LANES), delta),
                      lane_numbers() + int(branch));
    bgtool::Best<float, int> best;
    for (; branch < branches; ++branch)
        best.offer(bgtool::eligible_rank(errors[branch], rank[branch], delta), int(branch));
    if (branches >= LANES)
        for (Index lane = 0; lane < LANES; ++lane) best.offer(in_lane.rank[lane], in_lane.index[lane]);
    return best.index;
}

inline void filter_branches(const Candidates& of, double gamma, float delta, float* errors, std::int64_t* best,
                            int threads) {
    std::vector<float> discounts(of.horizon);
    for (Index step = 0; step < of.horizon; ++step) discounts[step] = float(std::pow(gamma, double(step + 1)));
    const Index run = ceil_divide(2048, of.branches);  // Segments in a task.
    constexpr Index STEP_COST = 32;                    // In `share`'s unit.
    share(ceil_divide(of.segments, run), run * of.branches * of.horizon * STEP_COST, threads, [&](Tasks& tasks) {
        [[maybe_unused]] const FlushDenormals flush;
        for (Index task; tasks.claim(task);) {
            const Index begin = task * run, end = std::min(of.segments, begin + run), last = end * of.branches;
            Index first = begin * of.branches;
            for (; first + LANES <= last; first += LANES) find_errors(of, discounts.data(), first, LANES, errors);
            if (first < last) find_errors(of, discounts.data(), first, last - first, errors);
            for (Index segment = begin; segment < end; ++segment)
                best[segment] =
                    choose_branch(errors + segment * of.branches, of.rank + segment * of.branches, of.branches, delta);
        }
    });
}
