// The raw ops behind nms, rotated_nms and soft_nms. All keep boxes greedily, by descending score
// and then ascending index.
#pragma once

#include <cmath>

#include "cc/core/op.h"

namespace detops {

struct SuppressionAttrs : OpBase {
  static constexpr bool kTakesHalf = false;  // widening scores first keeps their order

  int64_t max_outputs = 0;
  float score_threshold = -INFINITY;

  template <typename T>
  struct Inputs {
    In<float, 3> boxes;     // [batch, boxes, 4], or 5 if rotated
    In<T, 2> scores;        // [batch, boxes]
    In<int32_t, 2> labels;  // [batch, boxes]; last axis 0: one class
  };

  static std::vector<PaddedAxis> PaddedAxes() {
    return {{"boxes", 1}, {"scores", 1, -INFINITY}, {"labels", 1}};
  }

  // [batch, max_outputs]
  Dims<2> KeptShape(const Inputs<float>& inputs, int64_t coordinates) const {
    constexpr int64_t kLimit = int64_t{1} << 30;
    RequireBetween("max_outputs", max_outputs, 0, kLimit);
    Require(!std::isnan(score_threshold), "`score_threshold` must be a number, but it is nan.");

    const Dims<3>& boxes = inputs.boxes.shape;
    RequireShape("boxes", boxes, {boxes[0], boxes[1], coordinates}, "(batch, boxes, coordinates)");
    RequireShape("scores", inputs.scores.shape, {boxes[0], boxes[1]}, "(batch, boxes)");
    if (inputs.labels.shape[1] > 0) {
      RequireShape("labels", inputs.labels.shape, {boxes[0], boxes[1]}, "(batch, boxes)");
    }
    Require(boxes[0] <= kLimit && boxes[1] <= kLimit && Times(boxes[0], boxes[1]) <= kLimit,
            "`boxes` is past the limit of 2^30 boxes in all: its shape is ", boxes, ".");
    return {Either(boxes[0], inputs.scores.shape[0]), max_outputs};
  }
};

// A kept box drops those that it overlaps by more than `iou_threshold`.
struct HardSuppression : SuppressionAttrs {
  float iou_threshold = 0.5f;
  DETOPS_FIELDS(max_outputs, iou_threshold, score_threshold)

  template <typename T>
  struct Args : Inputs<T> {
    Out<int32_t, 2> indices;  // [batch, max_outputs], padded with -1
    Out<int32_t, 1> counts;   // [batch]
    DETOPS_FIELDS(this->boxes, this->scores, this->labels, indices, counts)
  };

  void InferFor(Args<float>& args, int64_t coordinates) const {
    Require(0 <= iou_threshold && iou_threshold <= 1,
            "`iou_threshold` must be from 0 to 1, but it is ", iou_threshold, ".");
    args.indices.shape = KeptShape(args, coordinates);
    args.counts.shape = {args.indices.shape[0]};
  }
};

struct Nms : HardSuppression {
  static constexpr const char* kName = "Nms";

  const char* Function() const { return "nms"; }
  void Infer(Args<float>& args) const { InferFor(args, 4); }
};

struct RotatedNms : HardSuppression {
  static constexpr const char* kName = "RotatedNms";

  const char* Function() const { return "rotated_nms"; }
  void Infer(Args<float>& args) const { InferFor(args, 5); }
};

// A kept box multiplies the scores of the others by exp(-IoU^2 / sigma).
struct SoftNms : SuppressionAttrs {
  static constexpr const char* kName = "SoftNms";

  float sigma = 0.5f;
  DETOPS_FIELDS(max_outputs, sigma, score_threshold)

  template <typename T>
  struct Args : Inputs<T> {
    Out<int32_t, 2> indices;  // [batch, max_outputs], padded with -1
    Out<T, 2> kept_scores;    // [batch, max_outputs], padded with 0
    Out<int32_t, 1> counts;   // [batch]
    DETOPS_FIELDS(this->boxes, this->scores, this->labels, indices, kept_scores, counts)
  };

  const char* Function() const { return "soft_nms"; }

  void Infer(Args<float>& args) const {
    Require(std::isnormal(sigma) && sigma > 0, "`sigma` must be positive and finite, but it is ",
            sigma, ".");
    args.indices.shape = args.kept_scores.shape = KeptShape(args, 4);
    args.counts.shape = {args.indices.shape[0]};
  }
};

}  // namespace detops
