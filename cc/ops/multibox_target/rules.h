// The rules of matching, mining and encoding that the CPU and the GPU share.
#pragma once

#include "cc/ops/multibox_target/op.h"

#include "cc/common/boxes/box.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Bipartite matching pairs a truth with an anchor only above this IoU, as in Caffe's SSD.
constexpr float kMinMatchIou = 1e-6f;

// A score and an index in one integer, so that a plain maximum finds the highest score and, among
// equals, the lowest index. The score must not be negative. No key is 0, which stands for none.
DETOPS_INLINE uint64_t ScoreIndexKey(float score, int64_t index) {
  return uint64_t{BitCast<uint32_t>(score)} << 32 | ~static_cast<uint32_t>(index);
}
DETOPS_INLINE float ScoreOf(uint64_t key) {
  return BitCast<float>(static_cast<uint32_t>(key >> 32));
}
DETOPS_INLINE int32_t IndexOf(uint64_t key) { return static_cast<int32_t>(~key); }

DETOPS_INLINE bool IsLabel(int32_t label) { return label >= 0 && label < INT32_MAX; }

// generate_proposals pads with such anchors. They overlap nothing, and so are never matched.
template <typename V>
DETOPS_INLINE auto IsPadding(const Box<V>& anchor) {
  return (anchor.x1 == 0) & (anchor.y1 == 0) & (anchor.x2 == 0) & (anchor.y2 == 0);
}

// An anchor that bipartite matching left free is matched only above this IoU.
DETOPS_INLINE float LeastOverlap(const MultiBoxTarget& op) {
  return op.overlap_threshold > 0 ? op.overlap_threshold : INFINITY;
}

// Mining takes the anchors whose background probability p is lowest. It ranks them by the score
//
//   (1 - p) / p = sum over c > 0 of exp(logit c - logit 0),
//
// which has the same order and, unlike p, does not round to 1 for easy anchors.
constexpr float kExtremeScore = 0x1p100f, kLogOfExtremeScore = 69.314718f;

DETOPS_INLINE bool IsModerateScore(float score) {
  return score > 1 / kExtremeScore && score < kExtremeScore;
}

// Beyond that range the sum would soon overflow or vanish, so the score goes on in proportion to
// its logarithm, which keeps the order for logits up to 2^28 apart. NaN ranks highest, so that it
// reaches the loss.
template <typename T>
DETOPS_HOST_DEVICE float ExtremeNegativeScore(const T* logits, int64_t classes) {
  const auto margin = [=](int64_t c) {
    return static_cast<float>(Widen(logits[c]) - Widen(logits[0]));
  };
  float top = -INFINITY, sum = 0;
  for (int64_t c = 1; c < classes; ++c) {
    if (!(margin(c) < INFINITY)) return INFINITY;
    top = Max(top, margin(c));
  }
  if (top == -INFINITY) return 0;
  for (int64_t c = 1; c < classes; ++c) sum += std::exp(margin(c) - top);
  const float excess = Max(std::abs(top + std::log(sum)) - kLogOfExtremeScore, 0.0f);
  if (top <= 0) return 1 / kExtremeScore / (1 + excess);
  return Min(kExtremeScore * (1 + excess), std::numeric_limits<float>::max());
}

DETOPS_INLINE int64_t NegativesWanted(const MultiBoxTarget& op, int64_t positives) {
  const float by_ratio = Min(static_cast<float>(positives) * op.negative_mining_ratio, 0x1p31f);
  return Max(static_cast<int64_t>(by_ratio), op.minimum_negative_samples);
}

template <typename R>
DETOPS_INLINE void Encode(const MultiBoxTarget& op, const R* anchor, const R* truth, R* code) {
  const R centre_variances[] = {op.variance_x, op.variance_y};
  const R size_variances[] = {op.variance_width, op.variance_height};
  for (int axis = 0; axis < 2; ++axis) {
    const R size = anchor[axis + 2] - anchor[axis];
    const R shift = (truth[axis] + truth[axis + 2]) / 2 - (anchor[axis] + anchor[axis + 2]) / 2;
    code[axis] = shift / size / centre_variances[axis];
    code[axis + 2] = std::log((truth[axis + 2] - truth[axis]) / size) / size_variances[axis];
  }
}

template <typename T>
DETOPS_INLINE const Real<T>* AnchorsOf(const MultiBoxTarget::Args<T>& args, int64_t image) {
  return args.anchors.data + (args.anchors.shape[0] == 1 ? 0 : image) * args.anchors.shape[1] * 4;
}

template <typename T>
DETOPS_INLINE void WritePositive(const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args,
                                 int64_t image, int64_t anchor, int64_t truth) {
  const int64_t at = image * args.anchors.shape[1] + anchor;
  const int64_t row = image * args.boxes.shape[1] + truth;
  Encode(op, AnchorsOf(args, image) + 4 * anchor, &args.boxes[4 * row], &args.box_targets[4 * at]);
  args.box_weights[at] = args.label_weights[at] = 1;
  args.label_targets[at] = args.labels[row] + 1;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
