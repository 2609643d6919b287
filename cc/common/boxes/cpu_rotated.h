// A list of rotated boxes that can be searched for those near another.
#pragma once

#include "cc/common/boxes/cpu.h"
#include "cc/common/boxes/rotated.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class RotatedBoxList {
 public:
  void Add(const RotatedBox& box) {
    const int64_t lane = boxes_.size() % kBoxLanes;
    if (lane == 0) hulls_.push_back(Repeated(RotatedBox().hull));
    SetLane(hulls_.back(), lane, box.hull);
    boxes_.push_back(box);
  }

  const RotatedBox& operator[](int64_t index) const { return boxes_[index]; }

  // Calls visit(index) for the boxes whose hull touches that of `box`, until one returns true. It
  // returns whether one did.
  template <typename Visit>
  DETOPS_INLINE bool AnyNear(const RotatedBox& box, Visit visit) const {
    const Boxes hull = Repeated(box.hull);
    int64_t first = 0;
    for (const Boxes& hulls : hulls_) {
      for (int lane : LanesWhere(Touch(hull, hulls))) {
        if (visit(first + lane)) return true;
      }
      first += kBoxLanes;
    }
    return false;
  }

 private:
  std::vector<RotatedBox> boxes_;
  std::vector<Boxes> hulls_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
