// Hard-negative mining on the CPU. A cheap estimate of every anchor's odds settles most anchors;
// the exact odds are needed only for those near the cut.
#pragma once

#include "cc/simd/exp.h"  // first: the templates of box.h must see its Min and Max

#include "cc/multibox_target/rules.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
class Miner {
  using R = Real<T>;
  static constexpr int kStep = kLanes<R>;

 public:
  Miner(const In<T, 3>& logits, int64_t image, int64_t anchors)
      : view_(logits),
        logits_(logits),
        classes_(logits.shape[2]),
        first_row_(image * anchors),
        anchors_(anchors),
        estimates_(RoundUp(anchors, kStep)) {}

  // `anchors` starts on a whole vector.
  void Estimate(Range anchors) {
    const int64_t classes = classes_, last = 1 + (classes - 2) / kStep * kStep;
    const auto used = Iota<IntLike<R>>() < static_cast<IntLike<R>>(classes - last);
    for (int64_t first = anchors.begin; first < anchors.end; first += kStep) {
      Square<R> sums;
      for (int n = 0; n < kStep; ++n) {
        const int64_t row = (first_row_ + Min(first + n, anchors.end - 1)) * classes;
        const Vec<R> background = Broadcast(Widen(view_[row]));
        logits_.Prefetch(row + kAhead, {0, classes});
        Vec<R> sum = Where(used, RoughExp<R>(logits_.Vector(row + last) - background));
        for (int64_t c = 1; c < last; c += kStep)
          sum += RoughExp<R>(logits_.Vector(row + c) - background);
        sums[n] = sum;
      }
      Transpose<R>(sums);
      for (int n = 1; n < kStep; ++n) sums[0] += sums[n];
      const Vec<R> odds = Clamp(sums[0], Broadcast(R{0x1p-80}), Broadcast(R{0x1p80}));
      for (int n = 0; n < kStep; ++n) estimates_[first + n] = static_cast<float>(odds[n]);
    }
  }

  // Calls take(anchor) for the `wanted` hardest candidates.
  template <typename IsCandidate, typename Take>
  void Choose(int64_t wanted, IsCandidate is_candidate, Take take) {
    if (wanted == 0) return;
    float* estimates = estimates_.data();
    const int64_t anchors = anchors_;
    for (int64_t anchor = 0; anchor < anchors; ++anchor) {
      const float own = estimates[anchor];
      estimates[anchor] = is_candidate(anchor) ? own : 0;
    }

    // A bucket is wider than an estimate's error, so only the cut's neighbours are in doubt.
    int32_t sizes[kBuckets] = {};
    for (int64_t anchor = 0; anchor < anchors; ++anchor) ++sizes[BucketOf(estimates[anchor])];
    int cut = kBuckets - 1;
    for (int64_t above = 0; cut > 2 && (above += sizes[cut]) < wanted;) --cut;

    const Buffer<int32_t> shortlist(anchors);
    int64_t listed = 0;
    for (int32_t anchor = 0; anchor < anchors; ++anchor) {
      shortlist[listed] = anchor;
      listed += BucketOf(estimates[anchor]) >= cut - 1;
    }
    std::vector<uint64_t> bids;
    for (int64_t n = 0; n < listed; ++n) {
      if (BucketOf(estimates[shortlist[n]]) > cut + 1) {
        take(shortlist[n]);
        --wanted;
      } else {
        bids.push_back(Bid(Hardness(shortlist[n]), shortlist[n]));
      }
    }
    const auto hardest = bids.end() - Min(wanted, static_cast<int64_t>(bids.size()));
    std::nth_element(bids.begin(), hardest, bids.end());
    std::for_each(hardest, bids.end(), [&](uint64_t bid) { take(IndexOf(bid)); });
  }

 private:
  static constexpr int64_t kAhead = 1024;
  // Four buckets to each power of two: from one edge to the next is at least 14%.
  static constexpr int kBucketShift = 21, kBuckets = 1 << (31 - kBucketShift);

  static int BucketOf(float estimate) { return BitCast<int32_t>(estimate) >> kBucketShift; }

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

  const In<T, 3> view_;
  const Reader<T> logits_;
  const int64_t classes_, first_row_, anchors_;
  const Buffer<float> estimates_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
