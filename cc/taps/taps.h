// Separable weighted sums of a map's cells: what bilinear samples, and means of them, come to.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// One row or one column of the sum.
template <typename R>
struct Tap {
  int32_t cell;
  R weight;
  R slope;  // of the weight, as the offset along this axis grows
};

// In ascending order of cells.
template <typename R>
struct Taps {
  const Tap<R>* first;
  const Tap<R>* last;

  DETOPS_INLINE const Tap<R>* begin() const { return first; }
  DETOPS_INLINE const Tap<R>* end() const { return last; }
};

// Two lists of taps. Cell (y.cell, x.cell) has the weight y.weight * x.weight.
template <typename List>
struct Footprint {
  List ys, xs;
};

// Where the cells of one image lie in a tensor.
struct Plane {
  int64_t origin, width, stride;

  DETOPS_INLINE int64_t At(int64_t y, int64_t x) const { return origin + (y * width + x) * stride; }
};

// The derivatives of the sum's dot product with a gradient, as lanes of a small array.
enum Derivative { kByOffsetY, kByOffsetX, kByGain, kDerivatives };

}  // namespace DETOPS_BACKEND
}  // namespace detops
