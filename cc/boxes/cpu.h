// Boxes laid out so that one can be compared with a vector of others.
#pragma once

#include "cc/simd/vec.h"  // first: the templates of box.h must see its Min and Max

#include "cc/boxes/box.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kBoxLanes = kLanes<float>;
using Boxes = Box<Vec<float>>;

DETOPS_INLINE Boxes Repeated(const Box<float>& box) {
  return {Broadcast(box.x1), Broadcast(box.y1), Broadcast(box.x2), Broadcast(box.y2)};
}

// Lanes that have not been set hold empty boxes, which overlap nothing.
class BoxList {
 public:
  explicit BoxList(int64_t capacity) : vectors_(CeilDiv(capacity, kBoxLanes)) {}

  // Each vector must be filled from its first lane on.
  DETOPS_INLINE void Set(int64_t index, const Box<float>& box) const {
    Boxes& boxes = vectors_[index / kBoxLanes];
    const int lane = static_cast<int>(index % kBoxLanes);
    if (lane == 0) boxes = Repeated({});
    boxes.x1[lane] = box.x1;
    boxes.y1[lane] = box.y1;
    boxes.x2[lane] = box.x2;
    boxes.y2[lane] = box.y2;
  }

  DETOPS_INLINE const Boxes& Vector(int64_t index) const { return vectors_[index]; }

 private:
  Buffer<Boxes> vectors_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
