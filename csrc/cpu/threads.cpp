#include "threads.h"

#include <algorithm>
#include <future>

namespace bgtool::cpu {

constexpr Index COST_WORTH_A_THREAD = 8'000'000;  // Several times what starting and joining one takes.

void Turns::wait_for(Index task) const {
    for (Index seen; (seen = current_.load()) != task;) current_.wait(seen);
}

void Turns::pass() {
    ++current_;
    current_.notify_all();
}

void share(Index tasks, Index task_cost, int threads, const std::function<void(Tasks&)>& worker) {
    Tasks queue(tasks);
    const Index workers = std::min({Index{threads}, tasks, tasks * task_cost / COST_WORTH_A_THREAD});
    std::vector<std::future<void>> others;
    for (Index started = 1; started < workers; ++started)
        others.push_back(std::async(std::launch::async, [&] { worker(queue); }));
    worker(queue);
    for (auto& other : others) other.get();
}

}  // namespace bgtool::cpu
