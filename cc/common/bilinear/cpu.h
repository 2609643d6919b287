// The sum that taps.h defines, its transpose and its derivatives, on the CPU.
#pragma once

#include "cc/common/bilinear/taps.h"
#include "cc/simd/map_slice.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The sum, for one block of channels.
template <typename T, typename List, int kVectors, typename R = Real<T>>
DETOPS_INLINE VecArray<R, kVectors> WeightedSum(const Reader<T>& map, Plane plane,
                                                const Footprint<List>& footprint,
                                                ChannelBlock<kVectors> block) {
  VecArray<R, kVectors> sum{};
  for (const Tap<R>& y : footprint.ys) {
    for (const Tap<R>& x : footprint.xs) {
      const Vec<R> weight = Broadcast(y.weight * x.weight);
      const auto cell = map.Read(plane.At(y.cell, x.cell), block);
      for (int v = 0; v < kVectors; ++v) sum[v] = MulAdd(weight, cell[v], sum[v]);
    }
  }
  return sum;
}

// Writes the sum to `channels` of the row of `target` that starts at `row`.
template <typename T, typename List>
DETOPS_INLINE void Gather(const Reader<T>& map, Plane plane, Footprint<List> footprint,
                          Range channels, const Writer<T>& target, int64_t row) {
  ForEachChannelBlock<T>(channels, [&](auto block) DETOPS_INLINED {
    target.Write(row, block, WeightedSum(map, plane, footprint, block));
  });
}

// The sum's transpose: adds `grad`, times each weight, to the footprint's cells in the slice.
template <typename R, typename List, int kVectors>
DETOPS_INLINE void AddWeighted(const MapSlice<R>& slice, const Footprint<List>& footprint,
                               ChannelBlock<kVectors> block, const VecArray<R, kVectors>& grad) {
  for (const Tap<R> y : footprint.ys) {
    if (!slice.Holds(y.cell)) continue;
    for (const Tap<R> x : footprint.xs) {
      const Vec<R> weight = Broadcast(y.weight * x.weight);
      R* sum = slice.At(y.cell, x.cell, block.first);
      for (int v = 0; v < kVectors; ++v, sum += kLanes<R>) {
        Store(sum, MulAdd(weight, grad[v], Load(sum)));
      }
    }
  }
}

// The same for the row of `grads` that starts at `row`. It prefetches `later_row`.
template <typename R, typename T, typename List>
DETOPS_INLINE void ScatterGrad(MapSlice<R> slice, Footprint<List> footprint, const Reader<T>& grads,
                               int64_t row, int64_t later_row) {
  ForEachChannelBlock<T>(slice.channels, [&](auto block) DETOPS_INLINED {
    grads.Prefetch(later_row, block);
    AddWeighted(slice, footprint, block, grads.Read(row, block));
  });
}

// Returns each Derivative. The gradient is `channels` of the row of `grads` that starts at
// `grad_row`.
template <typename T, typename List, typename R = Real<T>>
DETOPS_INLINE std::array<R, kDerivatives> Differentiate(const Reader<T>& map, Plane plane,
                                                        Footprint<List> footprint, Range channels,
                                                        const Reader<T>& grads, int64_t grad_row) {
  Vec<R> by_y{}, by_x{}, by_gain{};
  ForEachChannelBlock<T, 4>(channels, [&](auto block) DETOPS_INLINED {
    constexpr int kLast = block.kVectors - 1;
    const auto grad = grads.Read(grad_row, block);
    for (const Tap<R>& y : footprint.ys) {
      Vec<R> row{}, row_slope{};
      for (const Tap<R>& x : footprint.xs) {
        const auto cell = map.Read(plane.At(y.cell, x.cell), block);
        Vec<R> dot = KeepFirst<R>(cell[kLast] * grad[kLast], block.count - kLast * kLanes<R>);
        for (int v = 0; v < kLast; ++v) dot = MulAdd(cell[v], grad[v], dot);
        row = MulAdd(Broadcast(x.weight), dot, row);
        row_slope = MulAdd(Broadcast(x.slope), dot, row_slope);
      }
      by_y = MulAdd(Broadcast(y.slope), row, by_y);
      by_x = MulAdd(Broadcast(y.weight), row_slope, by_x);
      by_gain = MulAdd(Broadcast(y.weight), row, by_gain);
    }
  });
  return {SumOfLanes(by_y), SumOfLanes(by_x), SumOfLanes(by_gain)};
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
