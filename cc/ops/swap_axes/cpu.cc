// The CPU kernel of SwapAxes: swapped[b, col, row] = values[b, row, col].
//
// A matrix is transposed a tile at a time, into a buffer that stays in the cache. The steps that
// make it fast, with their gains on a ROI op that has this on both sides (docs/architecture.md has
// the method):
//
//   1. Squares of vectors are transposed in registers (1.1x).
//   2. The next rows are prefetched (1.13x).
//   3. An output larger than the cache is written with streaming stores (1.1x).
#include "cc/ops/swap_axes/op.h"

#include "cc/simd/transpose_tile.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// In elements. A tile of 128 KiB fits any second-level cache, and its rows are whole cache lines.
constexpr int64_t kTileSize = 32768, kMostTileRows = 1024;

template <typename T>
void Run(const Cpu& cpu, const SwapAxes&, const SwapAxes::Args<T>& args) {
  using R = Real<T>;
  const Reader<T> values(args.values);
  const int64_t rows = args.values.shape[1], cols = args.values.shape[2];
  const int64_t tile_rows = Min(rows, kMostTileRows);
  const int64_t tile_cols = RoundUp(Min(cols, CeilDiv(kTileSize, tile_rows)), kLanes<R>);
  const int64_t down = CeilDiv(rows, tile_rows), across = CeilDiv(cols, tile_cols);

  const auto transpose_tiles = [&](int64_t begin, int64_t end) {
    const Buffer<R> tile(tile_rows * tile_cols + kLanes<R>);
    for (int64_t n = begin; n < end; ++n) {
      const int64_t matrix = n / (down * across) * rows * cols;
      const int64_t row = n / across % down * tile_rows, col = n % across * tile_cols;
      const int64_t height = Min(tile_rows, rows - row), width = Min(tile_cols, cols - col);
      TransposeTile(values, {matrix + row * cols + col, cols, height, width}, tile.data(), height);
      // Whole columns follow each other in the result.
      const int64_t run = height == rows ? width : 1;
      for (int64_t c = 0; c < width; c += run) {
        WriteRun(args.swapped, matrix + (col + c) * rows + row, &tile[c * height], run * height);
      }
    }
    EndStreams();
  };
  cpu.ForRanges(args.values.shape[0] * down * across, tile_rows * tile_cols, transpose_tiles);
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(SwapAxes)

}  // namespace detops
