// A box as suppression sees it.
#pragma once

#include "cc/ops/nms/op.h"

#include "cc/common/boxes/rotated.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// `B` is Box<float> or RotatedBox.
template <typename B>
struct Candidate {
  B box;
  int32_t label;
  int32_t index;  // within its image
};

template <typename T>
DETOPS_INLINE int32_t LabelAt(const SuppressionAttrs::Inputs<T>& args, int64_t at) {
  return args.labels.shape[1] > 0 ? args.labels[at] : 0;
}

// Corners may come in either order on each axis, as in ONNX and TensorFlow.
DETOPS_INLINE Box<float> OrderedBoxAt(const float* corners) {
  const Box<float> box = BoxAt(corners);
  return {Min(box.x1, box.x2), Min(box.y1, box.y2), Max(box.x1, box.x2), Max(box.y1, box.y2)};
}

template <typename B, typename T>
DETOPS_INLINE Candidate<B> CandidateAt(const SuppressionAttrs::Inputs<T>& inputs, int64_t image,
                                       int32_t index) {
  const int64_t at = image * inputs.boxes.shape[1] + index;
  const int32_t label = LabelAt(inputs, at);
  if constexpr (std::is_same_v<B, RotatedBox>) {
    return {RotatedBoxAt(&inputs.boxes[5 * at]), label, index};
  } else {
    return {OrderedBoxAt(&inputs.boxes[4 * at]), label, index};
  }
}

DETOPS_INLINE bool Overlap(const Box<float>& a, const Box<float>& b, float threshold) {
  return Intersection(a, b) > 0 && Iou(a, b) > threshold;
}
DETOPS_INLINE bool Overlap(const RotatedBox& a, const RotatedBox& b, float threshold) {
  return Touch(a.hull, b.hull) && static_cast<float>(Iou(a, b)) > threshold;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
