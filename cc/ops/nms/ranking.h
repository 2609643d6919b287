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
DETOPS_INLINE RankKey<T> Rank(const SuppressionAttrs::Inputs<T>& args, float score_threshold,
                              int64_t at) {
  constexpr RankKey<T> kSign = RankKey<T>{1} << (8 * sizeof(T) - 1);
  const T score = args.scores[at];
  const int64_t coordinates = args.boxes.shape[2];
  const float* box = &args.boxes[coordinates * at];
  const bool is_finite = IsFinite(BoxAt(box)) && IsFinite(box[coordinates - 1]);
  if (!(score > score_threshold && is_finite)) return kDropped<T>;
  const auto bits = BitCast<RankKey<T>>(score == 0 ? T{0} : score);  // -0 ties with 0
  return bits & kSign ? bits : ~bits ^ kSign;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
