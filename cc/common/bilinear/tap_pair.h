// The taps of a single bilinear sample along one axis.
#pragma once

#include "cc/common/bilinear/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The cells on each side of one position, less those off the map. Unlike an array, it can be
// iterated over without leaving a GPU's registers.
template <typename R>
struct TapPair {
  struct Iterator {
    const TapPair& pair;
    int index;

    DETOPS_INLINE Tap<R> operator*() const { return index == 0 ? pair.low : pair.high; }
    DETOPS_INLINE void operator++() { ++index; }
    DETOPS_INLINE bool operator!=(const Iterator& end) const { return index < end.index; }
  };

  // The cell past a position on a centre has a slope but no weight. It is left out where slopes
  // are not wanted, so that a NaN in it does not spread further than in a plain convolution.
  DETOPS_INLINE static TapPair At(R position, int64_t size, bool slopes) {
    if (!(position > -1 && position < static_cast<R>(size))) return {};
    const R floor = std::floor(position), fraction = position - floor;
    const auto cell = static_cast<int32_t>(floor);
    const bool has_high = cell + 1 < size && (slopes || fraction > 0);
    return {{cell, 1 - fraction, -1}, {cell + 1, fraction, 1}, cell < 0, has_high ? 2 : 1};
  }

  DETOPS_INLINE TapPair Times(R gain) const {
    TapPair scaled = *this;
    scaled.low.weight *= gain;
    scaled.high.weight *= gain;
    return scaled;
  }

  DETOPS_INLINE Iterator begin() const { return {*this, first}; }
  DETOPS_INLINE Iterator end() const { return {*this, last}; }
  DETOPS_INLINE Range cells() const { return {low.cell + first, low.cell + last}; }

  Tap<R> low, high;
  int first, last;
};

template <typename R>
DETOPS_INLINE bool HasFourCells(const Footprint<TapPair<R>>& sample) {
  return sample.ys.cells().size() + sample.xs.cells().size() == 4;
}

// The same taps, in lists whose length the compiler knows.
template <typename R>
DETOPS_INLINE Footprint<TwoTaps<R>> Unrolled(const Footprint<TapPair<R>>& sample) {
  return {{sample.ys.low, sample.ys.high}, {sample.xs.low, sample.xs.high}};
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
