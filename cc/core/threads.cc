#include "cc/core/threads.h"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace detops {
namespace {

constexpr int64_t kCostOfWaking = 1 << 16, kMostTasksPerThread = 32;

// Shared with helper threads, which may start after the caller has returned. They then find no
// task left, and never touch `task_`.
class Job {
 public:
  Job(int64_t count, const std::function<void(int64_t)>& task)
      : count_(count), task_(task), failed_at_(count) {
    std::fegetenv(&environment_);
  }

  void Work() {
    for (int64_t index; (index = next_++) < count_;) {
      try {
        if (index < failed_at_) task_(index);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (index < failed_at_) {
          failed_at_ = index;
          error_ = std::current_exception();
        }
      }
      if (++done_ == count_) {
        const std::lock_guard lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  // Threads differ in whether they flush denormals; results must not depend on who ran a task.
  void Help() {
    if (next_ >= count_) return;
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&environment_);
    Work();
    std::fesetenv(&own);
  }

  void Wait() {
    // The last tasks are already running, and mostly end sooner than a sleeping thread wakes.
    const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (done_ < count_ && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return done_ == count_; });
    if (error_) std::rethrow_exception(std::move(error_));
  }

 private:
  const int64_t count_;
  const std::function<void(int64_t)>& task_;
  std::fenv_t environment_;
  std::atomic<int64_t> next_{0}, done_{0}, failed_at_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::exception_ptr error_;
};

double TotalCost(int64_t count, int64_t cost) {
  return static_cast<double>(count) * static_cast<double>(cost);
}

}  // namespace

void Cpu::ForEach(int64_t count, const std::function<void(int64_t)>& task) const {
  const int64_t helpers = std::min<int64_t>(threads_, count) - 1;
  if (helpers <= 0) {
    for (int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  const auto job = std::make_shared<Job>(count, task);
  for (int64_t i = 0; i < helpers; ++i) context_->schedule([job] { job->Help(); });
  job->Work();
  job->Wait();
}

void Cpu::ForRanges(int64_t count, int64_t cost,
                    const std::function<void(int64_t, int64_t)>& task) const {
  if (count == 0) return;
  if (threads_ == 1) return task(0, count);
  // Ranges shrink as the work runs out, so that the threads end together.
  const int64_t least = std::max(count / (kMostTasksPerThread * threads_),
                                 kCostOfWaking / std::max<int64_t>(cost, 1)) +
                        1;
  std::vector<int64_t> starts = {0};
  for (int64_t left = count; left > 0; starts.push_back(count - left)) {
    left -= left < 2 * least ? left : std::max(least, left / (2 * threads_));
  }
  ForEach(static_cast<int64_t>(starts.size()) - 1,
          [&](int64_t range) { task(starts[range], starts[range + 1]); });
}

void Cpu::ForParts(int64_t count, int64_t cost,
                   const std::function<void(const Cpu&, int64_t)>& task) const {
  const Cpu outer = For(TotalCost(count, cost));
  const Cpu inner = count >= 4 * int64_t{threads_} ? For(0) : outer;
  outer.ForEach(count, [&](int64_t part) { task(inner, part); });
}

Cpu Cpu::For(double cost) const {
  Cpu cpu = *this;
  if (cost < 2 * kCostOfWaking) cpu.threads_ = 1;
  return cpu;
}

}  // namespace detops
