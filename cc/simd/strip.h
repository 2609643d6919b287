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

// Each width of strip is another copy of a kernel's loops, and those copies are most of the build's
// time. So only the types and the instruction sets that CPUs train with get every width.
template <typename T>
constexpr bool kHasEveryWidth = (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) &&
                                Backend::DETOPS_BACKEND_ID != Backend::kSse2;

// Calls body(Channels<n>) on strips of at most kMost vectors that together cover `range`, for a
// tensor of type T.
template <typename T, int kMost = kMaxStripVectors, typename Body>
DETOPS_INLINE void ForEachStrip(Range range, Body&& body) {
  if constexpr (kHasEveryWidth<T> || kMost == 4 || kMost == 1) {
    constexpr int64_t kStep = kLanes<Real<T>>, kWidth = kMost * kStep;
    for (; range.size() > kWidth - kStep; range.begin += kWidth) {
      body(Channels<kMost>{range.begin, Min(range.size(), kWidth)});
    }
  }
  if constexpr (kMost > 1) ForEachStrip<T, (kMost > 4 ? 4 : kMost - 1)>(range, body);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
