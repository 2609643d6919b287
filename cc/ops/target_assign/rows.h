// Finding and copying the truth that an anchor is matched to.
#pragma once

#include "cc/ops/target_assign/op.h"

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The rows of `image`, cut to the `total` that exist.
DETOPS_INLINE Range RowsOf(const In<int64_t, 1>& splits, int64_t image, int64_t total) {
  const int64_t begin = Clamp<int64_t>(splits[image], 0, total);
  return {begin, Clamp(splits[image + 1], begin, total)};
}

// The row that `match` stands for, or -1 if it is none of the image's truths.
template <typename T>
DETOPS_INLINE int64_t MatchedRow(const TargetAssign::Args<T>& args, Range truths, int32_t match) {
  const bool valid = match >= 0 && match < truths.size() && args.labels[truths.begin + match] >= 0;
  return valid ? truths.begin + match : -1;
}

template <typename T>
DETOPS_INLINE void WriteMatched(const TargetAssign::Args<T>& args, int64_t image, int64_t anchor,
                                int64_t row) {
  const int64_t anchors = args.matches.shape[1], size = args.encoded_boxes.shape[2];
  const int64_t at = image * anchors + anchor;
  for (int64_t k = 0; k < size; ++k) {
    args.box_targets[at * size + k] = args.encoded_boxes[(row * anchors + anchor) * size + k];
  }
  args.box_weights[at] = args.label_weights[at] = 1;
  args.label_targets[at] = args.labels[row];
}

// Overrides the label of a match, but not its box.
template <typename T>
DETOPS_INLINE void WriteNegative(const TargetAssign& op, const TargetAssign::Args<T>& args,
                                 int64_t image, int64_t anchor) {
  const int64_t at = image * args.matches.shape[1] + anchor;
  args.label_targets[at] = static_cast<int32_t>(op.background_label);
  args.label_weights[at] = 1;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
