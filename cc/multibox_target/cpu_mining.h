// Hard-negative mining on the CPU. A cheap estimate of every anchor's odds settles most anchors;
// the exact odds are needed only for those near the cut.
#pragma once

#include "cc/simd/exp.h"  // first: the templates of box.h must see its Min and Max

#include "cc/multibox_target/rules.h"
#include "cc/simd/rows.h"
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
        vectors_(CeilDiv(anchors, kLanes<float>)),
        estimates_(vectors_) {}

  // For the vector of anchors from `first` on. Only `candidates` can be chosen.
  DETOPS_INLINE void Estimate(int64_t first, Vec<int32_t> candidates) const {
    Vec<float> odds;
    for (int lane = 0; lane < kLanes<float>; lane += kStep) {
      const Vec<R> some = Clamp(RoughOdds(first + lane), Broadcast(R{kLeast}), Broadcast(R{kMost}));
      for (int n = 0; n < kStep; ++n) odds[lane + n] = static_cast<float>(some[n]);
    }
    estimates_[first / kLanes<float>] = KeepFirst<float>(Where(candidates, odds), anchors_ - first);
  }

  // Calls take(anchor) for the `wanted` hardest candidates.
  template <typename Take>
  void Choose(int64_t wanted, Take take) const {
    if (wanted == 0) return;
    // The estimate of the last anchor to be taken is found bit by bit, to within 1.6%.
    constexpr int32_t kLastBit = 1 << 17;
    int32_t cut = 0;
    for (int32_t bit = 1 << 30; bit >= kLastBit; bit /= 2) {
      if (CountFrom(cut | bit) >= wanted) cut |= bit;
    }
    const float doubtful = Max(BitCast<float>(cut) / kError, kLeast);
    const float certain = BitCast<float>(cut + kLastBit) * kError;

    std::vector<uint64_t> bids;
    for (int64_t v = 0; v < vectors_; ++v) {
      ForEachLane(estimates_[v] >= doubtful, [&](int lane) {
        const int64_t anchor = v * kLanes<float> + lane;
        if (estimates_[v][lane] <= certain) return bids.push_back(Bid(Hardness(anchor), anchor));
        take(anchor);
        --wanted;
      });
    }
    const auto hardest = bids.end() - Min(wanted, static_cast<int64_t>(bids.size()));
    std::nth_element(bids.begin(), hardest, bids.end());
    std::for_each(hardest, bids.end(), [&](uint64_t bid) { take(IndexOf(bid)); });
  }

 private:
  // Between kLeast and kMost, an estimate is from the odds to kError times as much.
  static constexpr float kLeast = 0x1p-80f, kMost = 0x1p80f, kError = 1.07f;
  static constexpr int64_t kAhead = 1024;

  // Of kStep anchors. Those past the last repeat it.
  DETOPS_INLINE Vec<R> RoughOdds(int64_t first) const {
    const int64_t classes = classes_, row = (first_row_ + first) * classes;
    if (!logits_.IsDirect(row + kStep * classes)) {
      return SumRoughOdds(
          [&](int n) { return (first_row_ + Min(first + n, anchors_ - 1)) * classes; },
          [&](int64_t at) { return logits_.Vector(at); });
    }
    logits_.Prefetch(row + kAhead, {0, kStep * classes});
    return SumRoughOdds([=](int n) { return row + n * classes; },
                        [data = view_.data](int64_t at) { return Load(data + at); });
  }

  template <typename RowOf, typename Read>
  DETOPS_INLINE Vec<R> SumRoughOdds(RowOf row_of, Read read) const {
    const auto odds = [&](int n, int64_t c) DETOPS_INLINED {
      return RoughExp<R>(read(row_of(n) + c) - Widen(view_[row_of(n)]));
    };
    const int64_t last = 1 + (classes_ - 2) / kStep * kStep;
    const auto used = Iota<IntLike<R>>() < static_cast<IntLike<R>>(classes_ - last);
    Square<R> sums;
    for (int n = 0; n < kStep; ++n) sums[n] = Where(used, odds(n, last));
    for (int64_t c = 1; c < last; c += kStep) {
      for (int n = 0; n < kStep; ++n) sums[n] += odds(n, c);
    }
    return AcrossRows<R>(sums, Plus());
  }

  // Positive floats are in the order of their bits.
  int64_t CountFrom(int32_t bits) const {
    Vec<int32_t> counts{};
#pragma GCC unroll 4
    for (int64_t v = 0; v < vectors_; ++v)
      counts -= BitCast<Vec<int32_t>>(estimates_[v]) > bits - 1;
    return SumOfLanes(counts);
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

  const In<T, 3> view_;
  const Reader<T> logits_;
  const int64_t classes_, first_row_, anchors_, vectors_;
  const Buffer<Vec<float>> estimates_;  // 0 for an anchor that is no candidate
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
