// The raw op behind multibox_target, SSD's training targets: matching, hard-negative mining and box
// encoding. A "truth" is a ground-truth box.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct MultiBoxTarget : OpBase {
  static constexpr const char* kName = "MultiBoxTarget";

  float overlap_threshold = 0.5f;
  float negative_mining_ratio = 0;  // 0 or less: no mining, and `logits` is not read
  float negative_mining_thresh = 0.5f;
  int64_t minimum_negative_samples = 0;
  int64_t ignore_label = -1;
  float variance_x = 0.1f, variance_y = 0.1f, variance_width = 0.2f, variance_height = 0.2f;
  bool padded_anchors = false;  // whether an anchor of four zeros is padding, and so no negative
  DETOPS_FIELDS(overlap_threshold, negative_mining_ratio, negative_mining_thresh,
                minimum_negative_samples, ignore_label, variance_x, variance_y, variance_width,
                variance_height, padded_anchors)

  template <typename T>
  struct Args {
    In<Real<T>, 3> anchors;       // [1 or batch, anchors, 4]
    In<Real<T>, 3> boxes;         // [batch, truths, 4]
    In<int32_t, 2> labels;        // [batch, truths]; -1 marks padding
    In<T, 3> logits;              // [batch, anchors, 1 + classes]
    Out<Real<T>, 3> box_targets;  // [batch, anchors, 4]
    Out<Real<T>, 2> box_weights;  // [batch, anchors], as are the rest
    Out<int32_t, 2> label_targets;
    Out<Real<T>, 2> label_weights;
    Out<int32_t, 2> matches;
    DETOPS_FIELDS(anchors, boxes, labels, logits, box_targets, box_weights, label_targets,
                  label_weights, matches)
  };

  const char* Function() const { return "multibox_target"; }
  static std::vector<PaddedAxis> PaddedAxes() { return {{"boxes", 1}, {"labels", 1, -1}}; }
  DETOPS_HOST_DEVICE bool mines() const { return negative_mining_ratio > 0; }

  void Infer(Args<float>& args) const;
};

}  // namespace detops
