#include "cc/ops/multibox_target/op.h"

#include <cmath>

namespace detops {

void MultiBoxTarget::Infer(Args<float>& args) const {
  Require(overlap_threshold <= 1, "`overlap_threshold` must be at most 1, but it is ",
          overlap_threshold, ".");
  Require(std::isfinite(negative_mining_ratio),
          "`negative_mining_ratio` must be finite, but it is ", negative_mining_ratio, ".");
  Require(!mines() || negative_mining_thresh > 0,
          "`negative_mining_thresh` must be positive, but it is ", negative_mining_thresh, ".");
  RequireBetween("minimum_negative_samples", minimum_negative_samples, 0, INT32_MAX);
  RequireBetween("ignore_label", ignore_label, INT32_MIN, INT32_MAX);
  const float variances[] = {variance_x, variance_y, variance_width, variance_height};
  for (float variance : variances) {
    Require(std::isfinite(variance) && variance > 0,
            "`variances` must be positive and finite, but they are ", Listed<float>{variances, 4},
            ".");
  }

  const Dims<3>& boxes = args.boxes.shape;
  RequireShape("boxes", boxes, {boxes[0], boxes[1], 4}, "(batch, truths, 4)");
  RequireShape("labels", args.labels.shape, {boxes[0], boxes[1]}, "(batch, truths)");
  const int64_t batch = Either(boxes[0], args.labels.shape[0]);
  const int64_t anchors = args.anchors.shape[1];
  Require(Agree(args.anchors.shape[2], 4),
          "the last axis of `anchors` must have size 4, but it has size ", args.anchors.shape[2],
          ".");
  Require(Agree(args.anchors.shape[0], 1) || Agree(args.anchors.shape[0], batch),
          "`anchors` is for ", args.anchors.shape[0], " images, but `boxes` has shape ", boxes,
          ".");
  constexpr int64_t kLimit = int64_t{1} << 30;
  Require(anchors <= kLimit && boxes[1] <= kLimit, "`anchors` (", anchors, ") or `boxes` (",
          boxes[1], ") is past the limit of 2^30 an image.");
  if (mines()) {
    const Dims<3>& logits = args.logits.shape;
    RequireShape("logits", logits, {batch, anchors, logits[2]}, "(batch, anchors, 1 + classes)");
    Require(logits[2] != 0, "`logits` must have a background class, but its shape is ", logits,
            ".");
  }

  args.box_targets.shape = {batch, anchors, 4};
  args.box_weights.shape = args.label_weights.shape = {batch, anchors};
  args.label_targets.shape = args.matches.shape = {batch, anchors};
}

}  // namespace detops
