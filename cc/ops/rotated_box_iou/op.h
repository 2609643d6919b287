// The raw op behind rotated_box_iou. common/boxes/rotated.h defines the boxes and their overlap.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct RotatedBoxIou : OpBase {
  static constexpr const char* kName = "RotatedBoxIou";
  static constexpr bool kTakesHalf = false;  // coordinates are never that narrow

  template <typename T>
  struct Args {
    In<T, 3> boxes1;  // [batch, n, 5]
    In<T, 3> boxes2;  // [batch, m, 5]
    Out<T, 3> ious;   // [batch, n, m]
    DETOPS_FIELDS(boxes1, boxes2, ious)
  };

  const char* Function() const { return "rotated_box_iou"; }

  void Infer(Args<float>& args) const {
    const Dims<3>&first = args.boxes1.shape, &second = args.boxes2.shape;
    const int64_t batch = Either(first[0], second[0]);
    RequireShape("boxes1", first, {batch, first[1], 5}, "(batch, n, 5)");
    RequireShape("boxes2", second, {batch, second[1], 5}, "(batch, m, 5)");
    args.ious.shape = {batch, first[1], second[1]};
  }
};

}  // namespace detops
