// The sums of cpu.cc and grad_cpu.cc, taken ROI by ROI. That is the order for maps with too few
// channels to repay a sort, and for channels-first tensors.
#pragma once

#include "cc/common/bilinear/cpu.h"
#include "cc/ops/roi_align/cpu_tap_list.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Calls visit(footprint, index) for each bin that may read `rows`. Most bins of bilinear pooling,
// and of any small ROI, read 2 x 2 cells, and the loops over those are unrolled.
template <typename R, typename Visit>
DETOPS_INLINE void ForEachBin(const MapBins<TapSpan<R>> bins, Range rows, Visit visit) {
  for (int64_t n = 0; n < bins.grids; ++n) {
    const BinGrid<TapSpan<R>> grid = bins.Grid(n);
    for (const TapSpan<R> ys : grid.ys) {
      // An empty span ends at 0. It passes for the whole map, since its bins must be written too.
      if (ys.end < rows.begin || ys.begin >= rows.end) continue;
      const auto y_pair = ys.size == 2 ? TwoTaps<R>{ys.taps[0], ys.taps[1]} : TwoTaps<R>{};
      for (const TapSpan<R>& xs : grid.xs) {
        if (ys.size == 2 && xs.size == 2) {
          visit(Footprint<TwoTaps<R>>{y_pair, {xs.taps[0], xs.taps[1]}}, ys.index + xs.index);
        } else {
          visit(Footprint<Taps<R>>{ys.list(), xs.list()}, ys.index + xs.index);
        }
      }
    }
  }
}

// In both functions below, the bin whose index is `first_bin` has the tensor's first row.

template <typename T, typename R>
[[gnu::noinline]] void PoolGrids(const Reader<T>& map, Plane plane, int64_t depth,
                                 const MapBins<TapSpan<R>>& bins, const Writer<T>& pooled,
                                 int64_t first_bin = 0) {
  ForEachChannelBlock<T>({0, depth}, [&](auto block) DETOPS_INLINED {
    ForEachBin(bins, {0, bins.height}, [&](const auto& footprint, int64_t index) DETOPS_INLINED {
      pooled.Write((index - first_bin) * depth, block, WeightedSum(map, plane, footprint, block));
    });
  });
}

template <typename T, typename R>
[[gnu::noinline]] void ScatterGrids(const MapSlice<R> slice, int64_t depth,
                                    const MapBins<TapSpan<R>>& bins, const Reader<T>& grad,
                                    int64_t first_bin = 0) {
  ForEachChannelBlock<T>(slice.channels, [&](auto block) DETOPS_INLINED {
    ForEachBin(bins, slice.rows, [&](const auto& footprint, int64_t index) DETOPS_INLINED {
      AddWeighted(slice, footprint, block, grad.Read((index - first_bin) * depth, block));
    });
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
