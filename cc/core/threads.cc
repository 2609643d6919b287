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

// Waking a thread takes tens of microseconds, in which a core touches about this many elements.
constexpr int64_t kCostOfWaking = 1 << 16;
// The smallest task is then 3% of a thread's share, which bounds how unevenly the threads end.
constexpr int64_t kMostTasksPerThread = 32;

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
  const std::vector<int64_t> bounds = Split(count, cost);
  ForEach(static_cast<int64_t>(bounds.size()) - 1,
          [&](int64_t range) { task(bounds[range], bounds[range + 1]); });
}

std::vector<int64_t> Cpu::Split(int64_t count, int64_t cost) const {
  if (count == 0) return {0};
  if (threads_ == 1) return {0, count};
  // Ranges shrink as the work runs out, so that the threads end together.
  const int64_t least = std::max(count / (kMostTasksPerThread * threads_),
                                 kCostOfWaking / std::max<int64_t>(cost, 1)) +
                        1;
  std::vector<int64_t> bounds = {0};
  for (int64_t left = count; left > 0; bounds.push_back(count - left)) {
    left -= left < 2 * least ? left : std::max(least, left / (2 * threads_));
  }
  return bounds;
}

void Cpu::ForParts(int64_t count, int64_t cost,
                   const std::function<void(const Cpu&, int64_t)>& task) const {
  const Cpu outer = SerialIfCheap(TotalCost(count, cost));
  // With four parts for each thread, a thread idles for at most a quarter of the time.
  const Cpu inner = count >= 4 * int64_t{threads_} ? Serial() : outer;
  outer.ForEach(count, [&](int64_t part) { task(inner, part); });
}

Cpu Cpu::Serial() const {
  Cpu cpu = *this;
  cpu.threads_ = 1;
  return cpu;
}

Cpu Cpu::SerialIfCheap(double cost) const { return cost < 2 * kCostOfWaking ? Serial() : *this; }

}  // namespace detops
