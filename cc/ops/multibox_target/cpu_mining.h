// Hard-negative mining: choose the k candidate anchors with the highest scores (rules.h).
//
// Only estimates of the scores are found for all anchors, yet the choice is the one that exact
// scores give. Let t be the k-th highest estimate, and e = kEstimateError. Where one estimate is
// more than e times another, its exact score is higher too. Therefore:
//
//   - An anchor whose estimate is below t / e has k anchors ahead of it, and is not chosen.
//   - One above t * e beats all but the fewer than k whose estimates exceed t, and is chosen.
//   - Only those in between need their exact scores, which fill the remaining places.
//
// An "exact" score is still a float32 sum, whose last bits depend on the vector width.
#pragma once

#include "cc/ops/multibox_target/cpu_scores.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The estimates between which exact scores must decide. Widening it never changes the result.
struct CutoffBand {
  float low, high;
};

// `estimates` is padded with zeros to whole vectors.
inline CutoffBand FindCutoffBand(const std::vector<float>& estimates, int64_t k) {
  // Positive floats are in the order of their bits, so the k-th highest is found by bisecting its
  // bits. Six bits of the fraction put it within 1.6%, which widens the band only a little.
  constexpr int32_t kLastBit = 1 << (23 - 6);
  const float *first = estimates.data(), *last = first + estimates.size();
  int32_t cutoff = 0;
  for (int32_t bit = 1 << 30; bit >= kLastBit; bit /= 2) {
    Vec<int32_t> counts{};
#pragma GCC unroll 4
    for (const float* some = first; some < last; some += kLanes<float>) {
      counts -= BitCast<Vec<int32_t>>(Load(some)) > (cutoff | bit) - 1;
    }
    cutoff |= SumOfLanes(counts) >= k ? bit : 0;
  }
  return {Max(BitCast<float>(cutoff) / kEstimateError, kLeastEstimate),
          BitCast<float>(cutoff + kLastBit) * kEstimateError};
}

template <typename T>
class HardNegativeMiner {
  static constexpr int64_t kStep = kLanes<float>;

 public:
  // Without mining, `anchors` is 0.
  HardNegativeMiner(const In<T, 3>& logits, int64_t image, int64_t anchors)
      : scores_(logits, image, anchors), vectors_(CeilDiv(anchors, kStep)), estimates_(vectors_) {}

  // Makes candidates of a vector of anchors. Every vector needs this first.
  DETOPS_INLINE void Estimate(int64_t vector) const {
    estimates_[vector] = scores_.Estimates(vector * kStep);
  }

  // The vector's other anchors are no longer candidates.
  DETOPS_INLINE void KeepOnly(int64_t vector, Vec<int32_t> mask) const {
    if (vector < vectors_) estimates_[vector] = Where(mask, estimates_[vector]);
  }

  // The k candidates with the highest scores, in no order.
  std::vector<int64_t> Choose(int64_t k) const {
    std::vector<int64_t> chosen;
    if (k == 0) return chosen;
    const std::vector<int64_t> shortlist = CandidatesFrom(FindCutoffBand(BucketMaxima(k), k).low);
    std::vector<float> estimates(RoundUp(shortlist.size(), kStep));
    std::transform(shortlist.begin(), shortlist.end(), estimates.begin(),
                   [&](int64_t anchor) { return estimates_[anchor / kStep][anchor % kStep]; });
    const CutoffBand band = FindCutoffBand(estimates, k);

    std::vector<uint64_t> in_band;
    chosen.reserve(shortlist.size());
    in_band.reserve(shortlist.size());
    for (size_t first = 0; first < estimates.size(); first += kStep) {
      const Vec<float> some = Load(&estimates[first]);
      for (int lane : LanesWhere(some > band.high)) chosen.push_back(shortlist[first + lane]);
      for (int lane : LanesWhere((some >= band.low) & (some <= band.high))) {
        const int64_t anchor = shortlist[first + lane];
        in_band.push_back(ScoreIndexKey(scores_.Exact(anchor), anchor));
      }
    }
    if (!chosen.empty()) RecordUse(FastPath::kEstimatedNegatives);
    const auto best = in_band.end() - Min<int64_t>(k - chosen.size(), in_band.size());
    std::nth_element(in_band.begin(), best, in_band.end());
    for (auto key = best; key < in_band.end(); ++key) chosen.push_back(IndexOf(*key));
    return chosen;
  }

 private:
  // Deals the estimates round-robin into about 4k buckets, and returns each bucket's maximum. The
  // k-th highest of those is at most the k-th highest of all, so it gives a safe lower cutoff. It
  // is also a close one, since few of the top k share a bucket.
  std::vector<float> BucketMaxima(int64_t k) const {
    const int64_t bucket_vectors = Min(CeilDiv(4 * k, kStep), vectors_);
    std::vector<float> maxima(bucket_vectors * kStep);
    for (int64_t first = 0; first < vectors_; first += bucket_vectors) {
      float* some = maxima.data();
      for (int64_t v = first; v < Min(first + bucket_vectors, vectors_); ++v, some += kStep) {
        Store(some, Max(Load(some), estimates_[v]));
      }
    }
    return maxima;
  }

  std::vector<int64_t> CandidatesFrom(float least_estimate) const {
    std::vector<int64_t> anchors;
    for (int64_t v = 0; v < vectors_; ++v) {
      for (int lane : LanesWhere(estimates_[v] >= least_estimate))
        anchors.push_back(v * kStep + lane);
    }
    return anchors;
  }

  const NegativeScores<T> scores_;
  const int64_t vectors_;
  const Buffer<Vec<float>> estimates_;  // 0 for an anchor that is no candidate
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
