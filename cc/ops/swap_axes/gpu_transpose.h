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

// A tensor whose last two axes are its places, as a matrix for each of its leading indices.
template <typename E, int kRank>
Dims<3> ChannelsByPlaces(const View<E, kRank>& view) {
  const Dims<kRank>& shape = view.shape;
  return {kRank == 5 ? shape[0] * shape[1] : shape[0], shape[kRank - 3],
          shape[kRank - 2] * shape[kRank - 1]};
}

// Calls run(input, output) with channels-last memory. If the tensors are channels-first, that is
// scratch memory, which is transposed from the one and to the other.
template <typename T, int kIn, int kOut, typename Run>
void InChannelsLast(const Gpu& gpu, bool channels_first, const In<T, kIn>& input,
                    const Out<T, kOut>& output, Run run) {
  if (!channels_first) return run(input.data, output.data);
  const Dims<3> from = ChannelsByPlaces(input), to = ChannelsByPlaces(output);
  const Out<T, 3> source = {gpu.Scratch<T>(input.size()), {from[0], from[2], from[1]}};
  T* result = gpu.Scratch<T>(output.size());
  if (input.size() > 0) TransposeMatrices<T>(gpu, {{input.data, from}, source});
  run(source.data, result);
  TransposeMatrices<T>(gpu, {{result, {to[0], to[2], to[1]}}, {output.data, to}});
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
