// Turning a square of vectors on its diagonal.
#pragma once

#include "cc/simd/strip.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
using Square = Strip<R, kLanes<R>>;

// Exchanges the blocks of kSize lanes that lie off the diagonal, then those of twice the size.
template <int kSize = 1, typename R, size_t... kLane>
DETOPS_INLINE void Transpose(Square<R>& rows, std::index_sequence<kLane...> lanes) {
  constexpr int kCount = kLanes<R>;
  if constexpr (kSize < kCount) {
#pragma GCC unroll 16
    for (int row = 0; row < kCount; ++row) {
      if (row & kSize) continue;
      const Vec<R> upper = rows[row], lower = rows[row + kSize];
      rows[row] = Shuffle<(kLane & kSize ? kCount + kLane - kSize : kLane)...>(upper, lower);
      rows[row + kSize] =
          Shuffle<(kLane & kSize ? kCount + kLane : kLane + kSize)...>(upper, lower);
    }
    Transpose<2 * kSize, R>(rows, lanes);
  }
}

template <typename R>
DETOPS_INLINE void Transpose(Square<R>& rows) {
  Transpose<1, R>(rows, std::make_index_sequence<kLanes<R>>());
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
