// The maxima of one window, read from the map itself.
#pragma once

#include "cc/roi/cpu_grids.h"
#include "cc/roi_max_pool/geometry.h"
#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Window {
  Window(Plane map, const Visit<Side>& visit)
      : plane(map), ys{visit.ys->begin, visit.ys->end}, xs{visit.xs->begin, visit.xs->end} {}

  Plane plane;
  Range ys, xs;
};

template <typename R>
struct Maxima {
  Vec<R> values;
  Vec<IntLike<R>> cells;  // y * width + x
};

// For one vector of channels.
template <typename T, typename R = Real<T>>
[[gnu::noinline]] Maxima<R> Argmax(const Reader<T>& features, const Window& window,
                                   int64_t channel) {
  const auto cell_at = [&](int64_t y, int64_t x) {
    return Broadcast(static_cast<IntLike<R>>(y * window.plane.width + x));
  };
  Maxima<R> best = {Broadcast<R>(-INFINITY), cell_at(window.ys.begin, window.xs.begin)};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const Vec<R> values = features.Vector(window.plane.At(y, x) + channel);
      const auto beats = Beats(values, best.values);
      best = {beats ? values : best.values, beats ? cell_at(y, x) : best.cells};
    }
  }
  return best;
}

// The CPU's max instruction drops NaN, so this only notices one. It returns false then, and for a
// window so near the tensor's end that whole vectors would overrun it.
template <typename T, int kVectors, typename R = Real<T>>
DETOPS_INLINE bool QuickMaximum(const Reader<T>& features, const Window& window,
                                Channels<kVectors> channels, Strip<R, kVectors>& best) {
  for (int v = 0; v < kVectors; ++v) best[v] = Broadcast<R>(-INFINITY);
  if (!features.IsDirect(window.plane.At(window.ys.end - 1, window.xs.end - 1) + channels.first))
    return false;
  Vec<IntLike<R>> spoiled{};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const StripAt<T> cell = features.Direct(window.plane.At(y, x), channels);
      for (int v = 0; v < kVectors; v += 2) {
        const int other = Min(v + 1, kVectors - 1);
        spoiled |= EitherIsNan(cell[v], cell[other]);
        best[v] = Max(cell[v], best[v]);
        if (other > v) best[other] = Max(cell[other], best[other]);
      }
    }
  }
  return __builtin_expect(!Any(spoiled), 1);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
