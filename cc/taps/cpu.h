// A footprint's sum, its transpose and its derivatives on the CPU.
#pragma once

#include "cc/simd/tiles.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Writes the sum to `channels` of the row of `target` that starts at `row`.
template <typename T, typename List>
DETOPS_INLINE void Gather(const Reader<T>& map, Plane plane, Footprint<List> footprint,
                          Range channels, const Writer<T>& target, int64_t row) {
  using R = Real<T>;
  ForEachStrip<T>(channels, [&](auto strip) DETOPS_INLINED {
    Strip<R, strip.kVectors> sum{};
    for (const Tap<R>& y : footprint.ys) {
      for (const Tap<R>& x : footprint.xs) {
        const Vec<R> weight = Broadcast(y.weight * x.weight);
        const auto cell = map.Read(plane.At(y.cell, x.cell), strip);
        for (int v = 0; v < strip.kVectors; ++v) sum[v] = MulAdd(weight, cell[v], sum[v]);
      }
    }
    target.Write(row, strip, sum);
  });
}

// Spreads the row of `grads` that starts at `row` over the part of the footprint in the tile.
// Meanwhile it fetches `later_row`.
template <typename R, typename T, typename List>
DETOPS_INLINE void Spread(Tile<R> tile, Footprint<List> footprint, const Reader<T>& grads,
                          int64_t row, int64_t later_row) {
  ForEachStrip<T>(tile.channels, [&](auto strip) DETOPS_INLINED {
    grads.Prefetch(later_row, strip);
    const auto grad = grads.Read(row, strip);
    for (const Tap<R> y : footprint.ys) {
      if (!tile.Holds(y.cell)) continue;
      for (const Tap<R> x : footprint.xs) {
        const Vec<R> weight = Broadcast(y.weight * x.weight);
        R* sum = tile.At(y.cell, x.cell, strip.first);
        for (int v = 0; v < strip.kVectors; ++v, sum += kLanes<R>)
          Store(sum, MulAdd(weight, grad[v], Load(sum)));
      }
    }
  });
}

// The gradient is `channels` of the row of `grads` that starts at `grad_row`.
template <typename T, typename List, typename R = Real<T>>
DETOPS_INLINE std::array<R, kDerivatives> Differentiate(const Reader<T>& map, Plane plane,
                                                        Footprint<List> footprint, Range channels,
                                                        const Reader<T>& grads, int64_t grad_row) {
  Vec<R> by_y{}, by_x{}, by_gain{};
  ForEachStrip<T, 4>(channels, [&](auto strip) DETOPS_INLINED {
    constexpr int kLast = strip.kVectors - 1;
    const auto grad = grads.Read(grad_row, strip);
    for (const Tap<R>& y : footprint.ys) {
      Vec<R> row{}, row_slope{};
      for (const Tap<R>& x : footprint.xs) {
        const auto cell = map.Read(plane.At(y.cell, x.cell), strip);
        Vec<R> dot = KeepFirst<R>(cell[kLast] * grad[kLast], strip.count - kLast * kLanes<R>);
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
