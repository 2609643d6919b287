// The odds against the background (rules.h) of one image's anchors, roughly or exactly.
#pragma once

#include "cc/multibox_target/rules.h"
#include "cc/simd/exp.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// An estimate is from the odds to kEstimateError times as much, unless it is held at kLeastEstimate
// or kMostEstimate.
constexpr float kLeastEstimate = 0x1p-80f, kMostEstimate = 0x1p80f, kEstimateError = 1.07f;

template <typename T>
class Odds {
  using R = Real<T>;
  static constexpr int kStep = kLanes<R>;

 public:
  Odds(const In<T, 3>& logits, int64_t image, int64_t anchors)
      : view_(logits),
        logits_(logits),
        classes_(logits.shape[2]),
        first_row_(image * anchors),
        anchors_(anchors),
        row_vectors_(Max<int64_t>(CeilDiv(classes_ - 1, kStep), 1)),
        last_lanes_(static_cast<IntLike<R>>(classes_ - 1 - (row_vectors_ - 1) * kStep)) {}

  // Of the vector of anchors from `first` on; 0 past the last.
  DETOPS_INLINE Vec<float> Estimates(int64_t first) const {
    Vec<float> odds{};
    for (int lane = 0; lane < kLanes<float>; lane += kStep) {
      const Vec<R> some =
          Min(Max(Rough(first + lane), Broadcast(R{kLeastEstimate})), Broadcast(R{kMostEstimate}));
      for (int n = 0; n < kStep; ++n) odds[lane + n] = static_cast<float>(some[n]);
    }
    return first + kLanes<float> <= anchors_ ? odds : KeepFirst<float>(odds, anchors_ - first);
  }

  float Hardness(int64_t anchor) const {
    const int64_t row = (first_row_ + anchor) * classes_;
    const Vec<R> background = Broadcast(Widen(view_[row]));
    Vec<R> sum{};
    for (int64_t c = 1; c < classes_; c += kStep) {
      sum += KeepFirst<R>(Exp(logits_.Vector(row + c) - background), classes_ - c);
    }
    const auto odds = static_cast<float>(SumOfLanes(sum));
    return AreModerate(odds) ? odds : ExtremeHardness(&view_[row], classes_);
  }

 private:
  // Of kStep anchors. A loop over a short row would cost as much as its work, so those unroll.
  DETOPS_INLINE Vec<R> Rough(int64_t first) const {
    const int64_t row = (first_row_ + first) * classes_;
    if (!logits_.IsDirect(row + kStep * classes_)) return RoughNearEnd(first);
    if (row_vectors_ == 1) return RoughInPlace(view_.data + row, 1);
    if (row_vectors_ == 2) return RoughInPlace(view_.data + row, 2);
    if (row_vectors_ == 3) return RoughInPlace(view_.data + row, 3);
    return RoughInPlace(view_.data + row, row_vectors_);
  }

  DETOPS_INLINE Vec<R> RoughInPlace(const T* row, int64_t vectors) const {
    constexpr uintptr_t kBytesAhead = 1536;
    Square<R> terms;
#pragma GCC unroll 16
    for (int n = 0; n < kStep; ++n, row += classes_) {
      terms[n] = RoughTerms(Widen(*row), vectors, [row](int64_t v) DETOPS_INLINED {
        const T* first = row + 1 + v * kStep;
        if (v * kStep * sizeof(T) % kCacheLine == 0) {
          __builtin_prefetch(BitCast<const void*>(BitCast<uintptr_t>(first) + kBytesAhead));
        }
        return Load(first);
      });
    }
    return AcrossRows<R>(terms, Plus());
  }

  // Anchors past the last repeat it.
  [[gnu::noinline]] Vec<R> RoughNearEnd(int64_t first) const {
    Square<R> terms;
    for (int n = 0; n < kStep; ++n) {
      const int64_t row = (first_row_ + Min(first + n, anchors_ - 1)) * classes_;
      terms[n] = RoughTerms(Widen(view_[row]), row_vectors_,
                            [&](int64_t v) { return logits_.Vector(row + 1 + v * kStep); });
    }
    return AcrossRows<R>(terms, Plus());
  }

  // Lanes that add up to one anchor's odds. read(v) gives vector v of its other classes' logits.
  template <typename Read>
  DETOPS_INLINE Vec<R> RoughTerms(R background, int64_t vectors, Read read) const {
    const auto used = Iota<IntLike<R>>() < last_lanes_;
    Vec<R> sum = Where(used, RoughExp<R>(read(vectors - 1) - background));
    for (int64_t v = 0; v < vectors - 1; ++v) sum += RoughExp<R>(read(v) - background);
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
