// Boxes and their overlap, in float32 on every backend so that all take the same branches.
#pragma once

#include "cc/core/numeric.h"
#if !defined(__CUDACC__) && !defined(DETOPS_EMULATED)
#include "cc/simd/vec.h"  // the templates below must see its Min and Max
#endif

namespace detops {
inline namespace DETOPS_BACKEND {

// V is float, or a vector that holds one box in each lane.
template <typename V>
struct alignas(4 * sizeof(V) < 64 ? 4 * sizeof(V) : 64) Box {
  V x1, y1, x2, y2;

  DETOPS_INLINE V area() const { return (x2 - x1) * (y2 - y1); }
};

template <typename R>
DETOPS_INLINE Box<float> BoxAt(const R* corners) {
  return {static_cast<float>(corners[0]), static_cast<float>(corners[1]),
          static_cast<float>(corners[2]), static_cast<float>(corners[3])};
}

DETOPS_INLINE bool IsFinite(const Box<float>& box) {
  return IsFinite(box.x1) && IsFinite(box.y1) && IsFinite(box.x2) && IsFinite(box.y2);
}

template <typename V>
DETOPS_INLINE V Intersection(const Box<V>& a, const Box<V>& b) {
  return Max(Min(a.x2, b.x2) - Max(a.x1, b.x1), V{}) * Max(Min(a.y2, b.y2) - Max(a.y1, b.y1), V{});
}

// Never NaN or negative: 0 for empty, flipped and non-finite boxes.
template <typename V>
DETOPS_INLINE V Iou(const Box<V>& a, const Box<V>& b) {
  const V shared = Intersection(a, b), joint = a.area() + b.area() - shared;
  return (shared > 0 && joint > 0) ? shared / joint : V{};
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
