// The order in which NMS visits boxes.
#pragma once

#include "cc/ops/nms/op.h"

#include "cc/common/boxes/box.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
using RankKey = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
template <typename T>
constexpr RankKey<T> kDropped = ~RankKey<T>{0};

// A key that ascends as the score descends. Boxes that take no part come last.
template <typename T>
DETOPS_INLINE RankKey<T> Rank(const Nms::Args<T>& args, float score_threshold, int64_t at) {
  constexpr RankKey<T> kSign = RankKey<T>{1} << (8 * sizeof(T) - 1);
  const T score = args.scores[at];
  if (!(score > score_threshold) || !IsFinite(BoxAt(&args.boxes[4 * at]))) return kDropped<T>;
  const auto bits = BitCast<RankKey<T>>(score == 0 ? T{0} : score);  // -0 ties with 0
  return bits & kSign ? bits : ~bits ^ kSign;
}

template <typename T>
DETOPS_INLINE int32_t LabelAt(const Nms::Args<T>& args, int64_t at) {
  return args.labels.shape[1] > 0 ? args.labels[at] : 0;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
