// The score by which mining ranks an anchor (rules.h): exactly, or as a cheap estimate.
#pragma once

#include "cc/ops/multibox_target/rules.h"
#include "cc/simd/exp.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// An estimate sums RoughExp() in place of Exp(), so it is from the score to kRoughExpError times as
// much. The ratio of two anchors' errors is then below this, with 0.8% to spare for rounding.
// A float32 sum loses at most 2^-24 a term, so that is enough for 100,000 classes.
constexpr float kEstimateError = kRoughExpError * 1.008f;

// Estimates are clamped to this range, well inside the one in which RoughExp() keeps to its error.
// Clamping only brings two estimates closer, so that exact scores decide more often.
constexpr float kLeastEstimate = 0x1p-80f, kMostEstimate = 0x1p80f;

template <typename T>
class NegativeScores {
  using R = Real<T>;
  static constexpr int kStep = kLanes<R>;

 public:
  NegativeScores(const In<T, 3>& logits, int64_t image, int64_t anchors)
      : view_(logits),
        logits_(logits),
        classes_(logits.shape[2]),
        first_row_(image * anchors),
        anchors_(anchors),
        row_vectors_(Max<int64_t>(CeilDiv(classes_ - 1, kStep), 1)),
        last_lanes_(static_cast<IntLike<R>>(classes_ - 1 - (row_vectors_ - 1) * kStep)) {}

  float Exact(int64_t anchor) const {
    const int64_t row = (first_row_ + anchor) * classes_;
    const Vec<R> background = Broadcast(Widen(view_[row]));
    Vec<R> sum{};
    for (int64_t c = 1; c < classes_; c += kStep) {
      sum += KeepFirst<R>(Exp(logits_.Vector(row + c) - background), classes_ - c);
    }
    const auto score = static_cast<float>(SumOfLanes(sum));
    return IsModerateScore(score) ? score : ExtremeNegativeScore(&view_[row], classes_);
  }

  // Of the vector of anchors from `first` on; 0 past the last anchor.
  DETOPS_INLINE Vec<float> Estimates(int64_t first) const {
    Vec<float> estimates{};
    for (int lane = 0; lane < kLanes<float>; lane += kStep) {
      const Vec<R> some = Min(Max(RoughScores(first + lane), Broadcast(R{kLeastEstimate})),
                              Broadcast(R{kMostEstimate}));
      for (int n = 0; n < kStep; ++n) estimates[lane + n] = static_cast<float>(some[n]);
    }
    if (first + kLanes<float> <= anchors_) return estimates;
    return KeepFirst<float>(estimates, anchors_ - first);
  }

 private:
  // Of kStep anchors.
  DETOPS_INLINE Vec<R> RoughScores(int64_t first) const {
    const int64_t row = (first_row_ + first) * classes_;
    if (!logits_.IsDirect(row + kStep * classes_)) return RoughScoresNearEnd(first);
    Square<R> terms;
#pragma GCC unroll 16
    for (int n = 0; n < kStep; ++n) terms[n] = RoughTerms(&view_[row + n * classes_]);
    return AcrossRows<R>(terms, Plus());
  }

  // Whole vectors would run past the tensor's end here, so each row is copied first.
  [[gnu::noinline]] Vec<R> RoughScoresNearEnd(int64_t first) const {
    Square<R> terms{};
    std::vector<T> row(1 + row_vectors_ * kStep);
    for (int n = 0; n < kStep && first + n < anchors_; ++n) {
      std::copy_n(&view_[(first_row_ + first + n) * classes_], classes_, row.begin());
      terms[n] = RoughTerms(row.data());
    }
    return AcrossRows<R>(terms, Plus());
  }

  // Lanes that add up to one anchor's estimate.
  DETOPS_INLINE Vec<R> RoughTerms(const T* row) const {
    const Vec<R> background = Broadcast(Widen(row[0]));
    const T *others = row + 1, *last = others + (row_vectors_ - 1) * kStep;
    Vec<R> sum = Where(Iota<IntLike<R>>() < last_lanes_, RoughExp<R>(Load(last) - background));
    for (; others < last; others += kStep) sum += RoughExp<R>(Load(others) - background);
    return sum;
  }

  const In<T, 3> view_;
  const Reader<T> logits_;
  const int64_t classes_, first_row_, anchors_;
  const int64_t row_vectors_;    // that the classes after the background fill
  const IntLike<R> last_lanes_;  // in use, in the last of those
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
