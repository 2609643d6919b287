// The raw op behind target_assign: training targets from matches that were made elsewhere.
//
// The truths of all images are stacked: image b owns the rows from box_splits[b] up to
// box_splits[b + 1]. Its negatives are delimited in the same way.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct TargetAssign : OpBase {
  static constexpr const char* kName = "TargetAssign";
  static constexpr bool kTakesHalf = false;  // boxes are never narrower than float32

  int64_t background_label = 0;
  DETOPS_FIELDS(background_label)

  template <typename T>
  struct Args {
    In<T, 3> encoded_boxes;          // [truths, anchors, code size]
    In<int32_t, 1> labels;           // [truths]; a negative label marks padding
    In<int64_t, 1> box_splits;       // [batch + 1]
    In<int32_t, 2> matches;          // [batch, anchors]: a truth of the image, or -1
    In<int32_t, 1> negatives;        // anchors; -1 marks padding
    In<int64_t, 1> negative_splits;  // [batch + 1]
    Out<T, 3> box_targets;           // [batch, anchors, code size]
    Out<T, 2> box_weights;           // [batch, anchors], as are the rest
    Out<int32_t, 2> label_targets;
    Out<T, 2> label_weights;
    DETOPS_FIELDS(encoded_boxes, labels, box_splits, matches, negatives, negative_splits,
                  box_targets, box_weights, label_targets, label_weights)
  };

  const char* Function() const { return "target_assign"; }
  static std::vector<PaddedAxis> PaddedAxes() { return {{"negatives", 0, -1}}; }

  void Infer(Args<float>& args) const {
    RequireBetween("background_label", background_label, INT32_MIN, INT32_MAX);
    const Dims<3>& encoded = args.encoded_boxes.shape;
    const int64_t batch = args.matches.shape[0];
    const int64_t anchors = Either(args.matches.shape[1], encoded[1]);
    Require(Agree(encoded[1], anchors), "`encoded_boxes` is for ", encoded[1],
            " anchors, but `matches` has shape ", args.matches.shape, ".");
    Require(Agree(encoded[0], args.labels.shape[0]), "`encoded_boxes` has ", encoded[0],
            " truths in all, but `labels` has ", args.labels.shape[0], ".");
    RequireImages("encoded_boxes", args.box_splits.shape[0], args.matches.shape);
    RequireImages("negatives", args.negative_splits.shape[0], args.matches.shape);

    args.box_targets.shape = {batch, anchors, encoded[2]};
    args.box_weights.shape = args.label_weights.shape = {batch, anchors};
    args.label_targets.shape = {batch, anchors};
  }

 private:
  static void RequireImages(const char* name, int64_t splits, const Dims<2>& matches) {
    Require(!Known(splits) || !Known(matches[0]) || splits - 1 == matches[0], "`", name,
            "` is split into ", splits - 1, " images, but `matches` has shape ", matches, ".");
  }
};

}  // namespace detops
