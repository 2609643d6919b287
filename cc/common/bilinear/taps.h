// Bilinear interpolation as a separable filter.
//
// A bilinear sample reads two rows and two columns of a map. The mean of a grid of samples reads a
// few more. Either is a sum over (row tap, column tap) pairs, and a tap is a cell and a weight:
//
//   result = sum over y in ys, x in xs of y.weight * x.weight * map[y.cell, x.cell]
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Cell n has its value at position n.
template <typename V>
struct MapPosition {
  V y, x;
};

template <typename R>
struct Tap {
  int32_t cell;  // a row or a column
  R weight;
  R slope;  // the weight's derivative by the sample's offset along this axis
};

// In ascending order of cells.
template <typename R>
using Taps = Span<Tap<R>>;

// For loops whose length the compiler knows.
template <typename R>
using TwoTaps = std::array<Tap<R>, 2>;

// The taps of one sum. `List` is anything that a range-based for can take Taps from.
template <typename List>
struct Footprint {
  List ys, xs;
};

// The derivatives of dot(result, gradient), as indices of a small array. The gain is a factor on
// the whole result, such as deformable convolution's mask.
enum Derivative { kByOffsetY, kByOffsetX, kByGain, kDerivatives };

}  // namespace DETOPS_BACKEND
}  // namespace detops
