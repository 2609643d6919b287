// How the CPU lists and stores taps.
#pragma once

#include "cc/common/bilinear/taps.h"
#include "cc/common/roi_schedule/bins.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The rows or columns that a bin reads, with their weights.
template <typename R>
struct TapSpan : AxisSpan {
  const Tap<R>* taps;

  DETOPS_INLINE Taps<R> list() const { return {taps, taps + size}; }
};

template <typename R>
DETOPS_INLINE Footprint<Taps<R>> FootprintOf(const BinRef<TapSpan<R>>& bin) {
  return {bin.ys->list(), bin.xs->list()};
}

// Returns how many taps are left.
template <typename R>
int32_t DropZeroWeights(Tap<R>* taps, int32_t size) {
  const auto is_zero = [](const Tap<R>& tap) { return tap.weight == 0; };
  return static_cast<int32_t>(std::remove_if(taps, taps + size, is_zero) - taps);
}

// The `list` of geometry.h. Whether a sample shares cells with the one before cannot be predicted,
// so Merge() has no branch.
template <typename R>
class TapList {
 public:
  // It may write this many taps past those that it keeps.
  static constexpr int64_t kSpareRoom = 4;

  DETOPS_INLINE explicit TapList(Tap<R>* first) : first_(first), end_(first) {}

  DETOPS_INLINE void Add(const Tap<R>& tap) { *end_++ = tap; }

  DETOPS_INLINE void Merge(const Tap<R>& low, const Tap<R>& high) {
    end_[0] = end_[1] = {};
    end_ += Min(high.cell - last_cell_, 2);  // the sample's cells that are new
    last_cell_ = high.cell;
    end_[-2] = {low.cell, end_[-2].weight + low.weight, end_[-2].slope + low.slope};
    end_[-1] = {high.cell, end_[-1].weight + high.weight, end_[-1].slope + high.slope};
    least_weight_ = Min(least_weight_, high.weight);
  }

  // Returns the number of taps.
  DETOPS_INLINE int32_t Finish() {
    const auto size = static_cast<int32_t>(end_ - first_);
    return least_weight_ == 0 ? DropZeroWeights(first_, size) : size;
  }

 private:
  Tap<R>*first_, *end_;
  int32_t last_cell_ = -1;
  R least_weight_ = 1;
};

// Holds the taps of consecutive spans, from `first` on.
template <typename R>
class TapStore {
 public:
  TapStore(TapSpan<R>* first, int64_t expected_taps)
      : first_(first), next_(first), taps_(expected_taps, Tap<R>{}) {}

  // Room for the next span's taps.
  DETOPS_INLINE Tap<R>* Reserve(int64_t count) {
    if (used_ + count > static_cast<int64_t>(taps_.size())) taps_.resize(2 * used_ + count);
    return &taps_[used_];
  }

  DETOPS_INLINE void EndSpan(int32_t size) { used_ += next_++->size = size; }

  // Points the spans to the taps that it returns.
  std::vector<Tap<R>> Finish() {
    taps_.resize(used_);
    const Tap<R>* tap = taps_.data();
    for (TapSpan<R>* span = first_; span < next_; tap += span++->size) {
      span->taps = tap;
      span->begin = span->size > 0 ? tap->cell : 0;
      span->end = span->size > 0 ? tap[span->size - 1].cell + 1 : 0;
    }
    return std::move(taps_);
  }

 private:
  TapSpan<R>*first_, *next_;
  std::vector<Tap<R>> taps_;
  int64_t used_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
