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

}  // namespace DETOPS_BACKEND
}  // namespace detops
