#include "cc/core/threads.h"

#include <sys/mman.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

#include "cc/core/error.h"

namespace detops {
namespace {

constexpr double kCostOfWaking = 1 << 16;
constexpr int64_t kTasksPerThread = 8;
constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;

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
  const double most = threads_ > 1 ? static_cast<double>(threads_ * kTasksPerThread) : 1;
  const auto ranges =
      static_cast<int64_t>(std::clamp(TotalCost(count, cost) / kCostOfWaking, 1.0, most));
  const int64_t size = (count + ranges - 1) / ranges;
  ForEach((count + size - 1) / size,
          [&](int64_t range) { task(range * size, std::min(count, (range + 1) * size)); });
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

void* AllocateScratch(int64_t count, size_t element_size) {
  const double bytes = TotalCost(count, static_cast<int64_t>(element_size));
  const bool large = bytes >= 2 * kHugePage;
  void* memory = nullptr;
  if (bytes > 0x1p46 ||
      posix_memalign(&memory, large ? kHugePage : kCacheLine, static_cast<size_t>(bytes)) != 0) {
    OutOfMemory(bytes);
  }
#ifdef MADV_HUGEPAGE
  // The allocator maps large blocks afresh on each call, and faulting them in by small pages can
  // take longer than the kernel's work.
  if (large) madvise(memory, static_cast<size_t>(bytes), MADV_HUGEPAGE);
#endif
  return memory;
}

void FreeScratch::operator()(void* memory) const { std::free(memory); }

}  // namespace detops
