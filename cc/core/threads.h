// Threads for CPU kernels.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "cc/core/context.h"

namespace detops {

class Cpu {
 public:
  explicit Cpu(const Context& context) : context_(&context), threads_(context.threads) {}

  int threads() const { return threads_; }

  // Runs task(i) for every i below `count`, and rethrows the error of the lowest i that had one.
  // The caller works too and never waits for a task that has not started, so this cannot deadlock
  // when it is nested or when it runs on the pool's only thread.
  void ForEach(int64_t count, const std::function<void(int64_t)>& task) const;

  // Splits the items into ranges that are worth a task each. `cost` is roughly how many elements
  // one item touches.
  void ForRanges(int64_t count, int64_t cost,
                 const std::function<void(int64_t begin, int64_t end)>& task) const;

  // The bounds of those ranges: range n is from element n up to element n + 1.
  std::vector<int64_t> Split(int64_t count, int64_t cost) const;

  // For parts, such as images, that are parallel inside: `inner` is to be used there. It has
  // threads only while there are too few parts to keep them all busy.
  void ForParts(int64_t count, int64_t cost,
                const std::function<void(const Cpu& inner, int64_t part)>& task) const;

  // A Cpu that runs everything on the calling thread.
  Cpu Serial() const;

  // Serial() if work of this cost takes less time than waking a thread, and else this Cpu.
  Cpu SerialIfCheap(double cost) const;

 private:
  const Context* context_;
  int threads_;
};

}  // namespace detops
