// The CPU kernel of soft_nms.
//
// The plain algorithm: keep the box of highest score, multiply the other scores of its label by
// exp(-IoU^2 / sigma), and repeat while a score is above the threshold.
//
// Those factors have the product exp(-penalty / sigma), where a box's penalty is the sum of its
// squared IoUs with the kept boxes. It is summed for a vector of boxes at a time. The other steps,
// with their gains (docs/architecture.md has the method):
//
//   1. Decay only moves a score towards 0. So a group of boxes is loaded, or brought up to date,
//      only when its last known scores could still win (4.3x).
//   2. The IoU leaves out the checks that only flipped boxes need (1.1x).
#include "cc/ops/nms/op.h"

#include "cc/common/boxes/cpu.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/cpu_ranking.h"
#include "cc/simd/channel_block.h"
#include "cc/simd/exp.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Iou() with fewer checks, which boxes with their corners in order do not need. Max() makes 0 of
// the negative quotient of boxes that are apart, and of NaN.
DETOPS_INLINE Vec<float> OrderedIou(const Boxes& a, const Boxes& b) {
  const Vec<float> width = Max(Min(a.x2, b.x2) - Max(a.x1, b.x1), Vec<float>{});
  const Vec<float> shared = width * (Min(a.y2, b.y2) - Max(a.y1, b.y1));
  return Max(shared / (a.area() + b.area() - shared), Vec<float>{});
}

template <typename T>
class DecayingScores {
 public:
  struct Best {
    T score;
    int32_t index;  // -1 for none
    int64_t place;  // in the ranking
  };

  DecayingScores(const SoftNms& op, const SoftNms::Args<T>& args, int64_t image)
      : op_(op), args_(args), image_(image), ranking_(op, args, image) {}

  // Keeps the box whose score is now the highest, and returns it.
  Best KeepBest() {
    Best best = {op_.score_threshold, -1, 0};
    for (LoadNext(); !stale_.empty() && stale_.top().score >= best.score; LoadNext()) {
      const size_t n = stale_.top().group;
      stale_.pop();
      updated_.push_back({Update(n, best), n});
    }
    for (const Bound& bound : updated_) stale_.push(bound);
    updated_.clear();
    if (best.index >= 0) {
      kept_.push_back(Read(best.index));
      groups_[best.place / kGroup].scores[best.place % kGroup] = NAN;
    }
    return best;
  }

 private:
  // Neighbours in the ranking. Fewer would skip more IoUs, but cost more in the queue.
  static constexpr int kGroup = 32, kVectors = kGroup / kBoxLanes;

  struct Group {
    Boxes boxes[kVectors];
    Vec<int32_t> labels[kVectors];
    VecArray<float, kVectors> penalties;
    T scores[kGroup];  // before any decay; NaN for a kept box and for an unused place
    int32_t indices[kGroup];
    size_t applied;  // how many of the kept boxes the penalties include
  };

  // The most that the scores of a group can be.
  struct Bound {
    T score;
    size_t group;

    bool operator<(const Bound& other) const { return score < other.score; }
  };

  // The most that a score can become. A negative one rises.
  static T BoundOf(T score) { return Max(score, T{0}); }

  T ScoreOf(int32_t index) const { return args_.scores[image_ * args_.scores.shape[1] + index]; }

  Candidate<Box<float>> Read(int32_t index) const {
    return CandidateAt<Box<float>>(args_, image_, index);
  }

  // Adds the next group of the ranking, if it could be the highest of the stale ones.
  void LoadNext() {
    const int64_t first = groups_.size() * kGroup;
    if (first >= ranking_.count()) return;
    const T bound = BoundOf(ScoreOf(ranking_.IndexAt(first)));
    if (!stale_.empty() && bound < stale_.top().score) return;
    stale_.push({bound, groups_.size()});
    Group& group = groups_.emplace_back();
    std::fill_n(group.scores, kGroup, NAN);
    for (int64_t n = 0; n < Min<int64_t>(ranking_.count() - first, kGroup); ++n) {
      const auto [box, label, index] = Read(ranking_.IndexAt(first + n));
      SetLane(group.boxes[n / kBoxLanes], n % kBoxLanes, box);
      group.labels[n / kBoxLanes][n % kBoxLanes] = label;
      group.indices[n] = index;
      group.scores[n] = ScoreOf(index);
    }
  }

  // Brings a group up to date, lets its boxes compete for `best`, and returns its new bound.
  T Update(int64_t number, Best& best) {
    Group& group = groups_[number];
    VecArray<float, kVectors> penalties = group.penalties;
    for (size_t k = std::exchange(group.applied, kept_.size()); k < kept_.size(); ++k) {
      const Boxes kept = Repeated(kept_[k].box);
      for (int v = 0; v < kVectors; ++v) {
        const Vec<float> iou = OrderedIou(group.boxes[v], kept);
        penalties[v] += Where(group.labels[v] == kept_[k].label, iou * iou);
      }
    }
    group.penalties = penalties;

    float decays[kGroup];
    for (int v = 0; v < kVectors; ++v)
      Store(decays + v * kBoxLanes, Exp(-penalties[v] / op_.sigma));
    T scores[kGroup];
    for (int n = 0; n < kGroup; ++n) scores[n] = group.scores[n] * decays[n];
    Vec<T> maxima = Broadcast<T>(-INFINITY);
    for (int n = 0; n < kGroup; n += kLanes<T>) maxima = Max(Load(scores + n), maxima);
    const T highest = AcrossLanes(maxima, Larger())[0];
    for (int n = 0; n < kGroup && highest >= best.score; ++n) {
      if (scores[n] == highest && (highest > best.score || group.indices[n] < best.index)) {
        best = {highest, group.indices[n], number * kGroup + n};
      }
    }
    return BoundOf(highest);
  }

  const SoftNms& op_;
  const SoftNms::Args<T>& args_;
  const int64_t image_;
  Ranking<T> ranking_;
  std::vector<Group> groups_;
  std::priority_queue<Bound> stale_;  // Every group is in one of these two.
  std::vector<Bound> updated_;
  std::vector<Candidate<Box<float>>> kept_;
};

template <typename T>
void Run(const Cpu& cpu, const SoftNms& op, const SoftNms::Args<T>& args) {
  CheckLabels(args.labels);
  std::fill_n(args.indices.data, args.indices.size(), -1);
  std::fill_n(args.kept_scores.data, args.kept_scores.size(), T{0});
  cpu.ForParts(args.boxes.shape[0], 256 * args.boxes.shape[1], [&](const Cpu&, int64_t image) {
    DecayingScores<T> scores(op, args, image);
    int32_t count = 0;
    for (; count < op.max_outputs; ++count) {
      const auto best = scores.KeepBest();
      if (best.index < 0) break;
      args.indices[image * op.max_outputs + count] = best.index;
      args.kept_scores[image * op.max_outputs + count] = best.score;
    }
    args.counts[image] = count;
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(SoftNms)

}  // namespace detops
