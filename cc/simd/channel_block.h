// Register blocking. A kernel takes a row of channels a few vectors at a time, so that its sums
// stay in registers and the work of finding a cell is shared. That makes the ROI ops 5x as fast as
// one vector at a time, on 512 channels.
#pragma once

#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Half of AVX2's 16 registers, and enough independent sums to keep two multiply-add units with a
// latency of four cycles busy.
constexpr int kMaxBlockVectors = 8;

// Vectors that are meant to stay in registers.
template <typename R, int kVectors>
struct VecArray {
  Vec<R> vectors[kVectors];

  DETOPS_INLINE Vec<R>& operator[](int index) { return vectors[index]; }
  DETOPS_INLINE const Vec<R>& operator[](int index) const { return vectors[index]; }
};

// The channels [first, first + count), which take kCount vectors; the last may be partly used.
template <int kCount>
struct ChannelBlock {
  static constexpr int kVectors = kCount;

  int64_t first, count;

  DETOPS_INLINE Range range() const { return {first, first + count}; }
};

// Each width of block is another copy of a kernel's loops, and those copies are most of the build's
// time. So only the types and the instruction sets that CPUs train with get every width.
template <typename T>
constexpr bool kHasEveryWidth = (std::is_same_v<T, float> || std::is_same_v<T, BFloat16>) &&
                                Backend::DETOPS_BACKEND_ID != Backend::kSse2;

// A for loop over the channels `range` of a tensor of type T, in blocks of at most kMost vectors.
// The body is a lambda only so that it can be compiled once for each width of ChannelBlock.
template <typename T, int kMost = kMaxBlockVectors, typename Body>
DETOPS_INLINE void ForEachChannelBlock(Range range, Body&& body) {
  if constexpr (kHasEveryWidth<T> || kMost == 4 || kMost == 1) {
    constexpr int64_t kStep = kLanes<Real<T>>, kWidth = kMost * kStep;
    for (; range.size() > kWidth - kStep; range.begin += kWidth) {
      body(ChannelBlock<kMost>{range.begin, Min(range.size(), kWidth)});
    }
  }
  if constexpr (kMost > 1) ForEachChannelBlock<T, (kMost > 4 ? 4 : kMost - 1)>(range, body);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
