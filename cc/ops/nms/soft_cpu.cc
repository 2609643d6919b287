// The CPU kernel of soft_nms.
//
// The plain algorithm: keep the box of highest score, multiply the other scores of its label by
// exp(-IoU^2 / sigma), and repeat while a score is above the threshold.
//
// Those factors have the product exp(-penalty / sigma), where a box's penalty is the sum of its
// squared IoUs with the kept boxes. It is summed for a vector of boxes at a time. The other step,
// with its gain (docs/architecture.md has the method):
//
//   1. Decay only moves a score towards 0. So a vector is brought up to date only when its last
//      known scores could still win, and is not even loaded before that (GAIN).
#include "cc/ops/nms/op.h"

#include "cc/common/boxes/cpu.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/cpu_ranking.h"
#include "cc/simd/exp.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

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
    for (size_t n = 0; n < bounds_.size() || LoadIfItCanReach(best.score); ++n) {
      if (bounds_[n] >= best.score) bounds_[n] = Update(n, best);
    }
    if (best.index >= 0) {
      kept_.push_back(Read(best.index));
      groups_[best.place / kBoxLanes].scores[best.place % kBoxLanes] = NAN;
    }
    return best;
  }

 private:
  // A vector of boxes that are neighbours in the ranking.
  struct Group {
    Boxes boxes;
    Vec<int32_t> labels, indices;
    Vec<float> penalties;
    T scores[kBoxLanes];  // before any decay; NaN for a kept box and for an unused lane
    size_t applied;       // how many of the kept boxes the penalties include
  };

  // The most that a score can become. A negative one rises.
  static T BoundOf(T score) { return Max(score, T{0}); }

  T ScoreOf(int32_t index) const { return args_.scores[image_ * args_.scores.shape[1] + index]; }

  Candidate<Box<float>> Read(int32_t index) const {
    const auto given = CandidateAt<Box<float>>(args_, image_, index);
    return {Ordered(given.box), given.label, index};
  }

  // Adds the next group, unless there is none or its scores are all below `score`.
  bool LoadIfItCanReach(T score) {
    const int64_t first = groups_.size() * kBoxLanes;
    if (first >= ranking_.count() || BoundOf(ScoreOf(ranking_.IndexAt(first))) < score)
      return false;
    Group& group = groups_.emplace_back();
    std::fill_n(group.scores, kBoxLanes, NAN);
    for (int64_t lane = 0; lane < Min<int64_t>(ranking_.count() - first, kBoxLanes); ++lane) {
      const auto [box, label, index] = Read(ranking_.IndexAt(first + lane));
      SetLane(group.boxes, lane, box);
      group.labels[lane] = label;
      group.indices[lane] = index;
      group.scores[lane] = ScoreOf(index);
    }
    bounds_.push_back(INFINITY);
    return true;
  }

  // Brings group `n` up to date, lets its boxes compete for `best`, and returns its new bound.
  T Update(size_t n, Best& best) {
    Group& group = groups_[n];
    Vec<float> penalties = group.penalties;
    for (size_t k = std::exchange(group.applied, kept_.size()); k < kept_.size(); ++k) {
      const Vec<float> iou = Iou(group.boxes, Repeated(kept_[k].box));
      penalties += Where(group.labels == kept_[k].label, iou * iou);
    }
    group.penalties = penalties;

    const Vec<float> decays = Exp(-penalties / op_.sigma);
    T highest = -INFINITY;
    for (int lane = 0; lane < kBoxLanes; ++lane) {
      const T score = group.scores[lane] * decays[lane];
      highest = Max(score, highest);
      if (score > best.score || (score == best.score && group.indices[lane] < best.index)) {
        best = {score, group.indices[lane], static_cast<int64_t>(n) * kBoxLanes + lane};
      }
    }
    return BoundOf(highest);
  }

  const SoftNms& op_;
  const SoftNms::Args<T>& args_;
  const int64_t image_;
  Ranking<T> ranking_;
  std::vector<Group> groups_;
  std::vector<T> bounds_;  // on each group's scores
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
