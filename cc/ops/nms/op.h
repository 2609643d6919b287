// The raw op behind nms: greedy non-maximum suppression, by descending score and then ascending
// index.
#pragma once

#include <cmath>

#include "cc/core/op.h"

namespace detops {

struct Nms : OpBase {
  static constexpr const char* kName = "Nms";
  static constexpr bool kTakesHalf = false;  // widening scores first keeps their order

  int64_t max_outputs = 0;
  float iou_threshold = 0.5f;
  float score_threshold = -INFINITY;
  DETOPS_FIELDS(max_outputs, iou_threshold, score_threshold)

  template <typename T>
  struct Args {
    In<float, 3> boxes;       // [batch, boxes, 4]
    In<T, 2> scores;          // [batch, boxes]
    In<int32_t, 2> labels;    // [batch, boxes]; last axis 0: one class
    Out<int32_t, 2> indices;  // [batch, max_outputs], padded with -1
    Out<int32_t, 1> counts;   // [batch]
    DETOPS_FIELDS(boxes, scores, labels, indices, counts)
  };

  const char* Function() const { return "nms"; }
  static std::vector<PaddedAxis> PaddedAxes() {
    return {{"boxes", 1}, {"scores", 1, -INFINITY}, {"labels", 1}};
  }

  void Infer(Args<float>& args) const {
    constexpr int64_t kLimit = int64_t{1} << 30;
    RequireBetween("max_outputs", max_outputs, 0, kLimit);
    Require(0 <= iou_threshold && iou_threshold <= 1,
            "`iou_threshold` must be from 0 to 1, but it is ", iou_threshold, ".");
    Require(!std::isnan(score_threshold), "`score_threshold` must be a number, but it is nan.");

    const Dims<3>& boxes = args.boxes.shape;
    RequireShape("boxes", boxes, {boxes[0], boxes[1], 4}, "(batch, boxes, 4)");
    RequireShape("scores", args.scores.shape, {boxes[0], boxes[1]}, "(batch, boxes)");
    if (args.labels.shape[1] > 0) {
      RequireShape("labels", args.labels.shape, {boxes[0], boxes[1]}, "(batch, boxes)");
    }
    Require(boxes[0] <= kLimit && boxes[1] <= kLimit && Times(boxes[0], boxes[1]) <= kLimit,
            "`boxes` is past the limit of 2^30 boxes in all: its shape is ", boxes, ".");

    const int64_t batch = Either(boxes[0], args.scores.shape[0]);
    args.indices.shape = {batch, max_outputs};
    args.counts.shape = {batch};
  }
};

}  // namespace detops
