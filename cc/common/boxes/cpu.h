// Boxes laid out so that one can be compared with a vector of others.
#pragma once

#include "cc/common/boxes/box.h"
#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kBoxLanes = kLanes<float>;
using Boxes = Box<Vec<float>>;

DETOPS_INLINE Boxes Repeated(const Box<float>& box) {
  return {Broadcast(box.x1), Broadcast(box.y1), Broadcast(box.x2), Broadcast(box.y2)};
}

DETOPS_INLINE void SetLane(Boxes& boxes, int64_t lane, const Box<float>& box) {
  boxes.x1[lane] = box.x1;
  boxes.y1[lane] = box.y1;
  boxes.x2[lane] = box.x2;
  boxes.y2[lane] = box.y2;
}

DETOPS_INLINE Box<float> LaneAt(const Boxes& boxes, int64_t lane) {
  return {boxes.x1[lane], boxes.y1[lane], boxes.x2[lane], boxes.y2[lane]};
}

// The least box around both.
template <typename V>
DETOPS_INLINE Box<V> Hull(const Box<V>& a, const Box<V>& b) {
  return {Min(a.x1, b.x1), Min(a.y1, b.y1), Max(a.x2, b.x2), Max(a.y2, b.y2)};
}

// Each lane describes a group of boxes.
struct GroupExtents {
  Boxes hull;
  Vec<float> least_area, most_area;

  // For each group, an upper bound on its boxes' IoU with `box`.
  DETOPS_INLINE Vec<float> IouBounds(const Boxes& box) const {
    constexpr float kRoomForRounding = 1.0001f;  // far more than a few float32 steps can lose
    const Vec<float> shared = Min(Intersection(hull, box), most_area);
    const Vec<float> joint = box.area() + Max(least_area - shared, Vec<float>{});
    return Max(kRoomForRounding * (shared / joint), Vec<float>{});
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
