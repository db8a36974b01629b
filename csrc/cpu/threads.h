// Sharing numbered tasks among threads.
#pragma once

#include <atomic>
#include <functional>

#include "interface.h"

namespace bgtool::cpu {

class Tasks {
public:
    explicit Tasks(Index count) : count_(count) {}

    // Hands out each task once, in rising order.
    bool claim(Index& task) {
        task = next_.fetch_add(1, std::memory_order_relaxed);
        return task < count_;
    }

private:
    const Index count_;
    std::atomic<Index> next_{0};
};

// Lets tasks finish in the order of their numbers, so that a sum over them is the same for any number of threads.
class Turns {
public:
    void wait_for(Index task) const;
    void pass();

private:
    std::atomic<Index> current_{0};
};

// Runs `worker` on the calling thread and on as many more, up to `threads` in all, as the job repays.
// `task_cost` is one task's rough duration, counted in a matrix product's multiply-adds.
void share(Index tasks, Index task_cost, int threads, const std::function<void(Tasks&)>& worker);

}  // namespace bgtool::cpu
