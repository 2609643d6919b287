// The sum that taps.h defines, its transpose and its derivatives, on the GPU. Each call handles one
// pack of channels.
#pragma once

#include "cc/common/bilinear/taps.h"
#include "cc/gpu/scatter.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// `visit` takes the offset of the cell, and its y and x taps.
template <typename List, typename Visit>
DETOPS_DEVICE void ForEachCell(Plane plane, const Footprint<List>& footprint, Visit visit) {
  for (const auto y : footprint.ys) {
    for (const auto x : footprint.xs) visit(plane.At(y.cell, x.cell), y, x);
  }
}

template <typename T, typename List>
DETOPS_DEVICE Pack<Real<T>> Gather(const Rows<const T>& map, Plane plane,
                                   const Footprint<List>& footprint, int64_t pack) {
  using R = Real<T>;
  Pack<R> sum{};
  ForEachCell(plane, footprint, [&](int64_t cell, Tap<R> y, Tap<R> x) {
    sum = MulAdd(y.weight * x.weight, map.Read(cell, pack), sum);
  });
  return sum;
}

template <typename R, typename List>
DETOPS_DEVICE void ScatterGrad(const Sums<R>& sums, Plane plane, const Footprint<List>& footprint,
                               int64_t pack, const Pack<R>& grad) {
  ForEachCell(plane, footprint, [&](int64_t cell, Tap<R> y, Tap<R> x) {
    sums.Add(cell, pack, Scaled(y.weight * x.weight, grad));
  });
}

// Adds to `derivatives`, whose lanes are those of Derivative.
template <typename T, typename R, typename List>
DETOPS_DEVICE void Differentiate(const Rows<const T>& map, Plane plane,
                                 const Footprint<List>& footprint, int64_t pack,
                                 const Pack<R>& grad, Pack<R>& derivatives) {
  ForEachCell(plane, footprint, [&](int64_t cell, Tap<R> y, Tap<R> x) {
    const Pack<R> weights = {y.slope * x.weight, y.weight * x.slope, y.weight * x.weight, 0};
    derivatives = MulAdd(Dot(map.Read(cell, pack), grad), weights, derivatives);
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
