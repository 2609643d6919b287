// The taps of bins' sides, as the CPU lists and keeps them.
#pragma once

#include "cc/roi/cpu_grids.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// This many taps can be read from any side, whatever its size.
constexpr int32_t kFewTaps = 4;

template <typename R>
struct TapSide : Side {
  const Tap<R>* taps;

  DETOPS_INLINE Taps<R> list() const { return {taps, taps + size}; }
};

template <typename R>
DETOPS_INLINE Footprint<Taps<R>> FootprintOf(const Visit<TapSide<R>>& visit) {
  return {visit.ys->list(), visit.xs->list()};
}

// Returns how many taps are left.
template <typename R>
int32_t DropWeightless(Tap<R>* taps, int32_t size) {
  const auto weightless = [](const Tap<R>& tap) { return tap.weight == 0; };
  return static_cast<int32_t>(std::remove_if(taps, taps + size, weightless) - taps);
}

// Writes a list of taps (samples.h). Whether a sample shares cells with the last cannot be
// predicted, so it decides only where the sample is added.
template <typename R>
class TapList {
 public:
  // Beyond the list's own taps.
  static constexpr int64_t kSpareRoom = 4;

  DETOPS_INLINE explicit TapList(Tap<R>* first) : first_(first), end_(first) {}

  DETOPS_INLINE void Add(const Tap<R>& tap) { *end_++ = tap; }

  DETOPS_INLINE void Merge(const Tap<R>& low, const Tap<R>& high) {
    end_[0] = end_[1] = {};
    end_ += Min(high.cell - top_, 2);  // the sample's cells that are new
    top_ = high.cell;
    end_[-2] = {low.cell, end_[-2].weight + low.weight, end_[-2].slope + low.slope};
    end_[-1] = {high.cell, end_[-1].weight + high.weight, end_[-1].slope + high.slope};
    lightest_ = Min(lightest_, high.weight);
  }

  // Returns the number of taps.
  DETOPS_INLINE int32_t Finish() {
    const auto size = static_cast<int32_t>(end_ - first_);
    return lightest_ == 0 ? DropWeightless(first_, size) : size;
  }

 private:
  Tap<R>*first_, *end_;
  int32_t top_ = -1;
  R lightest_ = 1;
};

// Holds the taps of sides that follow each other.
template <typename R>
class TapStore {
 public:
  // It grows if `room` proves too little.
  TapStore(TapSide<R>* first, int64_t room) : first_(first), next_(first), taps_(room, Tap<R>{}) {}

  // Where the next side's taps go.
  DETOPS_INLINE Tap<R>* Room(int64_t room) {
    if (used_ + room > static_cast<int64_t>(taps_.size())) taps_.resize(2 * used_ + room);
    return &taps_[used_];
  }

  DETOPS_INLINE void EndSide(int32_t size) { used_ += next_++->size = size; }

  // Points the sides to the taps that it returns.
  std::vector<Tap<R>> Finish() {
    taps_.resize(used_ + kFewTaps);
    const Tap<R>* tap = taps_.data();
    for (TapSide<R>* side = first_; side < next_; tap += side++->size) {
      side->taps = tap;
      side->begin = side->size > 0 ? tap->cell : 0;
      side->end = side->size > 0 ? tap[side->size - 1].cell + 1 : 0;
    }
    return std::move(taps_);
  }

 private:
  TapSide<R>*first_, *next_;
  std::vector<Tap<R>> taps_;
  int64_t used_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
