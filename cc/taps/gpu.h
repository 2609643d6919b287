// A footprint's sum, its transpose and its derivatives on the GPU.
#pragma once

#include "cc/gpu/scatter.h"
#include "cc/gpu/strip.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Up to 2 x 2 cells of a footprint. Waiting for one load at a time would take most of a kernel.
template <typename R>
struct Quad {
  Tap<R> ys[2], xs[2];
  bool two_rows, two_cols;

  // visit(n, y tap, x tap) for the n-th cell.
  template <typename Visit>
  DETOPS_DEVICE void ForEach(Visit visit) const {
    visit(0, ys[0], xs[0]);
    if (two_cols) visit(1, ys[0], xs[1]);
    if (two_rows) visit(2, ys[1], xs[0]);
    if (two_rows && two_cols) visit(3, ys[1], xs[1]);
  }

  // use(values, y tap, x tap) for one pack of each cell, once all their loads are under way.
  template <typename T, typename Use>
  DETOPS_DEVICE void Read(const Rows<const T>& map, Plane plane, int64_t pack, Use use) const {
    Pack<T> cells[4] = {};
    ForEach(
        [&](int n, Tap<R> y, Tap<R> x) { cells[n] = map.Load(plane.At(y.cell, x.cell), pack); });
    ForEach([&](int n, Tap<R> y, Tap<R> x) { use(Widen(cells[n]), y, x); });
  }
};

template <typename R, typename List, typename Visit>
DETOPS_DEVICE void ForEachQuad(const Footprint<List>& footprint, Visit visit) {
  const List &ys = footprint.ys, &xs = footprint.xs;
  for (int i = 0; i < ys.size(); i += 2) {
    for (int j = 0; j < xs.size(); j += 2) {
      const bool two_rows = i + 1 < ys.size(), two_cols = j + 1 < xs.size();
      visit(Quad<R>{{ys[i], ys[i + two_rows]}, {xs[j], xs[j + two_cols]}, two_rows, two_cols});
    }
  }
}

// Writes the sum to the row of `target` that starts at `row`.
template <typename T, typename List>
DETOPS_DEVICE void Gather(const Rows<const T>& map, Plane plane, const Footprint<List>& footprint,
                          Strip strip, const Rows<T>& target, int64_t row) {
  using R = Real<T>;
  Pack<R> sums[Strip::kPacks] = {};
  ForEachQuad<R>(footprint, [&](const Quad<R>& quad) {
    strip.ForEach([&](int n, int64_t pack) {
      quad.Read(map, plane, pack, [&](const Pack<R>& values, Tap<R> y, Tap<R> x) {
        sums[n] = MulAdd(y.weight * x.weight, values, sums[n]);
      });
    });
  });
  strip.ForEach([&](int n, int64_t pack) { target.Write(row, pack, sums[n]); });
}

// Spreads the row of `grads` that starts at `row` over the footprint.
template <typename Sums, typename T, typename List, typename R = Real<T>>
DETOPS_DEVICE void Spread(const Sums& sums, Plane plane, const Footprint<List>& footprint,
                          Strip strip, const Rows<const T>& grads, int64_t row) {
  Pack<T> grad[Strip::kPacks] = {};
  strip.ForEach([&](int n, int64_t pack) { grad[n] = grads.Load(row, pack); });
  for (int i = 0; i < footprint.ys.size(); ++i) {
    for (int j = 0; j < footprint.xs.size(); ++j) {
      const Tap<R> y = footprint.ys[i], x = footprint.xs[j];
      strip.ForEach([&](int n, int64_t pack) {
        sums.Add(plane.At(y.cell, x.cell), pack, Scaled(y.weight * x.weight, Widen(grad[n])));
      });
    }
  }
}

// Adds one lane's part of the channels to `derivatives`, whose elements are those of Derivative.
template <typename T, typename R, typename List>
DETOPS_DEVICE void Differentiate(const Rows<const T>& map, Plane plane,
                                 const Footprint<List>& footprint, int lane,
                                 const Rows<const T>& grads, int64_t row, Pack<R>& derivatives) {
  ForEachQuad<R>(footprint, [&](const Quad<R>& quad) {
    for (int64_t pack = lane; pack < grads.packs(); pack += kSumLanes) {
      const Pack<T> grad = grads.Load(row, pack);
      quad.Read(map, plane, pack, [&](const Pack<R>& values, Tap<R> y, Tap<R> x) {
        const Pack<R> weights = {y.slope * x.weight, y.weight * x.slope, y.weight * x.weight, 0};
        derivatives = MulAdd(Dot(values, Widen(grad)), weights, derivatives);
      });
    }
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
