// Transposes a square matrix whose rows are vectors.
#pragma once

#include "cc/simd/channel_block.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
using Square = VecArray<R, kLanes<R>>;

// Exchanges the blocks of kSize lanes that lie off the diagonal.
template <int kSize, typename V, size_t... kLane>
DETOPS_INLINE void Exchange(V& upper, V& lower, std::index_sequence<kLane...>) {
  constexpr int kCount = sizeof...(kLane);
  const V first = Shuffle<(kLane & kSize ? kCount + kLane - kSize : kLane)...>(upper, lower);
  lower = Shuffle<(kLane & kSize ? kCount + kLane : kLane + kSize)...>(upper, lower);
  upper = first;
}

template <typename R, int kSize = 1>
DETOPS_INLINE void Transpose(Square<R>& rows) {
  if constexpr (kSize < kLanes<R>) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes<R>; ++row) {
      if (row & kSize) continue;
      Exchange<kSize>(rows[row], rows[row + kSize], std::make_index_sequence<kLanes<R>>());
    }
    Transpose<R, 2 * kSize>(rows);
  }
}

// Reduces each row: lane n of the result combines all lanes of rows[n]. It overwrites `rows`.
template <typename R, int kSize = 1, typename Combine>
DETOPS_INLINE Vec<R> AcrossRows(Square<R>& rows, Combine combine) {
  if constexpr (kSize < kLanes<R>) {
#pragma GCC unroll 8
    for (int row = 0; row < kLanes<R>; row += 2 * kSize) {
      Exchange<kSize>(rows[row], rows[row + kSize], std::make_index_sequence<kLanes<R>>());
      rows[row] = combine(rows[row], rows[row + kSize]);
    }
    return AcrossRows<R, 2 * kSize>(rows, combine);
  } else {
    return rows[0];
  }
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
