// Transposing matrices into scratch memory.
#pragma once

#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// `rows` by `cols` elements from `first` on, with `stride` from one row to the next.
struct Tile {
  int64_t first, stride, rows, cols;
};

// Column n goes to `target + n * stride`. There must be room for RoundUp(cols, kLanes) of them.
template <typename T, typename R>
void TransposeTile(const Reader<T>& values, Tile tile, R* target, int64_t stride) {
  constexpr int kSide = kLanes<R>;
  for (int64_t row = 0; row < tile.rows; row += kSide) {
    for (int64_t col = 0; col < tile.cols; col += kSide) {
      Square<R> square;
#pragma GCC unroll 16
      for (int n = 0; n < kSide; ++n) {
        const int64_t at = tile.first + Min(row + n, tile.rows - 1) * tile.stride + col;
        square[n] = values.Vector(at);
        values.Prefetch(at + kSide * tile.stride, ChannelBlock<1>{});
      }
      Transpose<R>(square);
#pragma GCC unroll 16
      for (int n = 0; n < kSide; ++n) {
        StoreFirst(target + (col + n) * stride + row, square[n], tile.rows - row);
      }
    }
  }
}

// The transpose of `rows` by `cols`, where `cols` is whole vectors. It moves whole squares, so both
// sides need room for RoundUp(rows, kLanes) rows.
template <typename R>
[[gnu::noinline]] void TransposePadded(const R* values, int64_t rows, int64_t cols, R* target) {
  constexpr int kSide = kLanes<R>;
  for (int64_t col = 0; col < cols; col += kSide) {
    // The last square comes first, since its spare lanes land on the start of the next column.
    for (int64_t row = (rows - 1) / kSide * kSide; row >= 0; row -= kSide) {
      Square<R> square;
#pragma GCC unroll 16
      for (int n = 0; n < kSide; ++n) square[n] = Load(values + (row + n) * cols + col);
      Transpose<R>(square);
#pragma GCC unroll 16
      for (int n = 0; n < kSide; ++n) Store(target + (col + n) * rows + row, square[n]);
    }
  }
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
