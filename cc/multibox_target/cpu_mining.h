// Hard-negative mining on the CPU. A cheap estimate of every anchor's odds settles most anchors;
// the exact odds are needed only for those near the cut.
#pragma once

#include "cc/multibox_target/cpu_odds.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Estimates below `least` are surely not wanted, and those above `most` surely are.
struct Doubt {
  float least, most;
};

// `estimates` is padded with zeros to whole vectors.
inline Doubt DoubtAmong(const std::vector<float>& estimates, int64_t wanted) {
  // Positive floats are in the order of their bits, so the last one wanted is found bit by bit,
  // to within 1.6%.
  constexpr int32_t kLastBit = 1 << 17;
  const float *first = estimates.data(), *last = first + estimates.size();
  int32_t cut = 0;
  for (int32_t bit = 1 << 30; bit >= kLastBit; bit /= 2) {
    Vec<int32_t> counts{};
#pragma GCC unroll 4
    for (const float* some = first; some < last; some += kLanes<float>) {
      counts -= BitCast<Vec<int32_t>>(Load(some)) > (cut | bit) - 1;
    }
    cut |= SumOfLanes(counts) >= wanted ? bit : 0;
  }
  return {Max(BitCast<float>(cut) / kEstimateError, kLeastEstimate),
          BitCast<float>(cut + kLastBit) * kEstimateError};
}

template <typename T>
class Miner {
  static constexpr int64_t kStep = kLanes<float>;

 public:
  Miner(const In<T, 3>& logits, int64_t image, int64_t anchors)
      : odds_(logits, image, anchors), vectors_(CeilDiv(anchors, kStep)), estimates_(vectors_) {}

  // Makes candidates of a vector of anchors. Every vector needs this first.
  DETOPS_INLINE void Estimate(int64_t vector) const {
    estimates_[vector] = odds_.Estimates(vector * kStep);
  }

  // Without mining there are no vectors, and nothing happens.
  DETOPS_INLINE void KeepOnly(int64_t vector, Vec<int32_t> candidates) const {
    if (vector < vectors_) estimates_[vector] = Where(candidates, estimates_[vector]);
  }

  // Calls take(anchor) for the `wanted` hardest candidates.
  template <typename Take>
  void Choose(int64_t wanted, Take take) const {
    if (wanted == 0) return;
    const std::vector<int64_t> anchors = CandidatesFrom(DoubtAmong(Tops(wanted), wanted).least);
    std::vector<float> estimates(RoundUp(anchors.size(), kStep));
    std::transform(anchors.begin(), anchors.end(), estimates.begin(),
                   [&](int64_t anchor) { return estimates_[anchor / kStep][anchor % kStep]; });
    const Doubt doubt = DoubtAmong(estimates, wanted);

    std::vector<uint64_t> bids;
    bids.reserve(anchors.size());
    for (size_t first = 0; first < estimates.size(); first += kStep) {
      const Vec<float> some = Load(&estimates[first]);
      ForEachLane(some > doubt.most, [&](int lane) {
        take(anchors[first + lane]);
        --wanted;
      });
      ForEachLane((some >= doubt.least) & (some <= doubt.most), [&](int lane) {
        bids.push_back(Bid(odds_.Hardness(anchors[first + lane]), anchors[first + lane]));
      });
    }
    const auto hardest = bids.end() - Min(wanted, static_cast<int64_t>(bids.size()));
    std::nth_element(bids.begin(), hardest, bids.end());
    std::for_each(hardest, bids.end(), [&](uint64_t bid) { take(IndexOf(bid)); });
  }

 private:
  // The greatest estimates of about 4 * `wanted` piles. Few of those wanted share a pile, so the
  // cut among the tops is quickly found, and is only a little too low.
  std::vector<float> Tops(int64_t wanted) const {
    const int64_t per_lane = Min(CeilDiv(4 * wanted, kStep), vectors_);
    std::vector<float> tops(per_lane * kStep);
    for (int64_t first = 0; first < vectors_; first += per_lane) {
      float* top = tops.data();
      for (int64_t v = first; v < Min(first + per_lane, vectors_); ++v, top += kStep) {
        Store(top, Max(Load(top), estimates_[v]));
      }
    }
    return tops;
  }

  std::vector<int64_t> CandidatesFrom(float least) const {
    // A loop over a word of bits is mispredicted less often than one for each vector.
    constexpr int64_t kWordVectors = 64 / kStep;
    std::vector<int64_t> anchors;
    for (int64_t first = 0; first < vectors_; first += kWordVectors) {
      uint64_t bits = 0;
      for (int64_t v = 0; v < Min(kWordVectors, vectors_ - first); ++v) {
        bits |= uint64_t{BitsOf(estimates_[first + v] >= least)} << v * kStep;
      }
      ForEachBit(bits, [&](int bit) { anchors.push_back(first * kStep + bit); });
    }
    return anchors;
  }

  const Odds<T> odds_;
  const int64_t vectors_;
  const Buffer<Vec<float>> estimates_;  // 0 for an anchor that is no candidate
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
