// A batch of matrix transpositions on the GPU.
//
// A block transposes a square in shared memory, so that both its reads and its writes are
// coalesced. A narrow matrix gets a thread for each element.
#pragma once

#include "cc/ops/swap_axes/op.h"

#include "cc/gpu/gpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kSquareSide = 64;

// The spare column spreads each column over the memory's banks.
template <typename T>
struct SharedSquare {
  T values[kSquareSide][kSquareSide + 1];
};

template <typename T>
void SwapBySquares(const Gpu& gpu, const SwapAxes::Args<T>& args) {
  const int64_t rows = args.values.shape[1], cols = args.values.shape[2];
  const int64_t down = CeilDiv(rows, kSquareSide), across = CeilDiv(cols, kSquareSide);
  gpu.ForEachBlock<SharedSquare<T>>(
      args.values.shape[0] * down * across,
      [=] DETOPS_DEVICE(const Block& block, SharedSquare<T>& square, int64_t index) {
        const int64_t matrix = index / (down * across) * rows * cols;
        const int64_t top = index / across % down * kSquareSide,
                      left = index % across * kSquareSide;
        block.ForEach(kSquareSide * kSquareSide, [&](int64_t n) {
          const int64_t y = n / kSquareSide, x = n % kSquareSide;
          if (top + y >= rows || left + x >= cols) return;
          square.values[y][x] = args.values[matrix + (top + y) * cols + left + x];
        });
        block.ForEach(kSquareSide * kSquareSide, [&](int64_t n) {
          const int64_t y = n % kSquareSide, x = n / kSquareSide;
          if (top + y >= rows || left + x >= cols) return;
          args.swapped[matrix + (left + x) * rows + top + y] = square.values[y][x];
        });
      });
}

template <typename T>
void TransposeMatrices(const Gpu& gpu, const SwapAxes::Args<T>& args) {
  const int64_t rows = args.values.shape[1], cols = args.values.shape[2];
  // A narrow matrix would leave most of each square empty.
  if (Min(rows, cols) >= kSquareSide / 4) return SwapBySquares(gpu, args);
  gpu.ForEach(args.values.shape[0] * cols, rows, [=] DETOPS_DEVICE(int64_t line, int64_t row) {
    args.swapped[line * rows + row] = args.values[(line / cols * rows + row) * cols + line % cols];
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
