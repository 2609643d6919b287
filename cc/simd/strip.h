// A strip is a run of channels that a kernel keeps in registers.
#pragma once

#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kMaxStripVectors = 8;

template <typename R, int kVectors>
struct Strip {
  Vec<R> vectors[kVectors];

  DETOPS_INLINE Vec<R>& operator[](int index) { return vectors[index]; }
  DETOPS_INLINE const Vec<R>& operator[](int index) const { return vectors[index]; }
};

// Channels [first, first + count), which take kCount vectors; the last may be partly used.
template <int kCount>
struct Channels {
  static constexpr int kVectors = kCount;

  int64_t first, count;

  DETOPS_INLINE Range range() const { return {first, first + count}; }
};

// Calls body(Channels<n>) on strips of at most kMost vectors that together cover `range`.
template <typename R, int kMost = kMaxStripVectors, typename Body>
DETOPS_INLINE void ForEachStrip(Range range, Body&& body) {
  constexpr int64_t kWidth = kMost * kLanes<R>;
  for (; range.size() > kWidth - kLanes<R>; range.begin += kWidth) {
    body(Channels<kMost>{range.begin, Min(range.size(), kWidth)});
  }
  if constexpr (kMost > 1) ForEachStrip<R, (kMost > 4 ? 4 : kMost - 1)>(range, body);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
