// The CPU kernel of multibox_target.
//
// The plain algorithm, for each image, on the matrix of IoUs between anchors and truths:
//
//   1. Bipartite matching gives each truth its best free anchor (cpu_matching.h).
//   2. Every other anchor takes its best truth, if their IoU is above `overlap_threshold`.
//   3. Of the unmatched anchors whose best IoU is below `negative_mining_thresh`, those least like
//      the background become negatives (cpu_mining.h). The rest are ignored.
//   4. A matched anchor gets its truth's label and encoded box.
//
// The matrix is never stored, which keeps memory linear. The steps that make it fast, with their
// gains (docs/architecture.md has the method):
//
//   a. Anchors form groups of 64, which a truth skips if an upper bound on their IoUs is too low
//      (1.6x, and 3.5x with 100,000 anchors).
//   b. A truth's search starts in the group with the highest bound (1.2x with 100,000 anchors).
//   c. Truths that want the same anchors are matched by a nearest-neighbour chain, which keeps the
//      searches linear in the truths (290x with 2,000 identical ones).
//   d. Mining estimates the scores (1.6x), shortlists the candidates by bucket maxima (1.3x), finds
//      the cutoff by bisection (1.2x), and needs exact scores only near it (1.1x).
//   e. The outputs are filled while the logits are read (1.1x).
#include "cc/ops/multibox_target/op.h"

#include "cc/ops/multibox_target/cpu_matching.h"
#include "cc/ops/multibox_target/cpu_mining.h"
#include "cc/simd/filler.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

template <typename T, typename R = Real<T>>
class ImageTargets {
 public:
  ImageTargets(const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args,
               const Anchors& anchors, int64_t image)
      : op_(op),
        args_(args),
        anchors_(anchors),
        image_(image),
        count_(args.anchors.shape[1]),
        truths_(ListTruths()),
        matcher_(anchors, truths_),
        miner_(args.logits, image, op.mines() ? count_ : 0) {}

  void Write(const Cpu& cpu) {
    cpu.ForRanges(anchors_.blocks(), 32 * kBlock, [&](int64_t begin, int64_t end) {
      FillAndEstimate({begin * kBlock, Min(end * kBlock, count_)});
    });

    if (op_.padded_anchors) IgnorePadding();

    const std::vector<Match>& pairs = matcher_.MatchAll(cpu);
    for (const Match& match : pairs) {
      WriteMatch(match);
      miner_.KeepOnly(match.anchor / kBoxLanes, matcher_.Free(match.anchor / kBoxLanes));
    }

    std::atomic<int64_t> positives = static_cast<int64_t>(pairs.size());
    cpu.ForRanges(anchors_.blocks(), kBlock * truths_.size(), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) positives += MatchByThreshold(block);
    });

    if (!op_.mines()) return;
    for (int64_t anchor : miner_.Choose(NegativesWanted(op_, positives))) {
      args_.label_targets[image_ * count_ + anchor] = 0;
      args_.label_weights[image_ * count_ + anchor] = 1;
    }
  }

 private:
  // For each anchor of a block, the truth with the greatest IoU.
  struct BestTruths {
    Vec<float> ious[kBlockVectors];
    Vec<int32_t> rows[kBlockVectors];
  };

  std::vector<Truth> ListTruths() const {
    std::vector<Truth> truths;
    for (int32_t row = 0; row < args_.boxes.shape[1]; ++row) {
      const int64_t at = image_ * args_.boxes.shape[1] + row;
      if (args_.labels[at] == -1) continue;
      Require(IsLabel(args_.labels[at]), "`labels` row ", row, " of image ", image_,
              " must be a class from 0 or -1 (padding), but it is ", args_.labels[at], ".");
      truths.push_back({BoxAt(&args_.boxes[4 * at]), row});
      Require(IsFinite(truths.back().box), "`boxes` row ", row, " of image ", image_,
              " must be finite, but it is ", Listed<Real<T>>{&args_.boxes[4 * at], 4}, ".");
    }
    return truths;
  }

  // Writes the anchors as unmatched, and estimates their scores. Both are bound by memory, one by
  // writes and one by reads, so they share a loop.
  void FillAndEstimate(Range anchors) const {
    const int64_t first = image_ * count_ + anchors.begin, count = anchors.size();
    const bool mines = op_.mines();
    Filler<R> box_targets(&args_.box_targets[4 * first], 4 * count, 0);
    Filler<R> box_weights(&args_.box_weights[first], count, 0);
    Filler<int32_t> labels(&args_.label_targets[first], count,
                           static_cast<int32_t>(mines ? op_.ignore_label : 0));
    Filler<R> label_weights(&args_.label_weights[first], count, !mines);
    Filler<int32_t> matches(&args_.matches[first], count, -1);
    for (int64_t v = anchors.begin / kBoxLanes; v < CeilDiv(anchors.end, kBoxLanes); ++v) {
      box_targets.Advance(4 * kBoxLanes);
      box_weights.Advance(kBoxLanes);
      labels.Advance(kBoxLanes);
      label_weights.Advance(kBoxLanes);
      matches.Advance(kBoxLanes);
      if (mines) miner_.Estimate(v);
    }
  }

  void IgnorePadding() const {
    for (int64_t anchor : anchors_.padding()) {
      args_.label_targets[image_ * count_ + anchor] = static_cast<int32_t>(op_.ignore_label);
      args_.label_weights[image_ * count_ + anchor] = 0;
      miner_.KeepOnly(anchor / kBoxLanes,
                      Iota<int32_t>() != static_cast<int32_t>(anchor % kBoxLanes));
    }
  }

  void WriteMatch(Match match) const {
    args_.matches[image_ * count_ + match.anchor] = match.row;
    WritePositive(op_, args_, image_, match.anchor, match.row);
  }

  // Returns a mask of the groups that it wrote. In the others, all IoUs are below both thresholds.
  Vec<int32_t> FindBestTruths(int64_t block, BestTruths& best) const {
    const float least = Min(LeastOverlap(op_), op_.mines() ? op_.negative_mining_thresh : INFINITY);
    const Boxes* boxes = &anchors_.Vector(block * kBlockVectors);
    Vec<int32_t> written{};
    for (const Truth& own : truths_) {
      const Boxes truth = Repeated(own.box);
      const Vec<int32_t> row = Broadcast(own.row);
      const Vec<int32_t> may_overlap = anchors_.IouBounds(block, truth) >= least;
      for (int group : LanesWhere(may_overlap)) {
        const bool is_first = !written[group];
        for (int64_t v = group * kGroupVectors; v < (group + 1) * kGroupVectors; ++v) {
          const Vec<float> iou = Iou(boxes[v], truth);
          best.rows[v] = is_first ? row : iou > best.ious[v] ? row : best.rows[v];
          best.ious[v] = is_first ? iou : Max(iou, best.ious[v]);
        }
      }
      written |= may_overlap;
    }
    return written;
  }

  // Step 2 for a block of anchors. It returns how many it matched, and tells the miner which are no
  // candidates.
  int64_t MatchByThreshold(int64_t block) const {
    BestTruths best;
    int64_t matched = 0;
    for (int group : LanesWhere(FindBestTruths(block, best))) {
      for (int64_t v = group * kGroupVectors; v < (group + 1) * kGroupVectors; ++v) {
        const int64_t vector = block * kBlockVectors + v;
        const Vec<int32_t> matches = matcher_.Free(vector) & (best.ious[v] > LeastOverlap(op_));
        miner_.KeepOnly(vector, ~matches & (best.ious[v] < op_.negative_mining_thresh));
        for (int lane : LanesWhere(matches)) {
          WriteMatch({vector * kBoxLanes + lane, best.rows[v][lane]});
          ++matched;
        }
      }
    }
    return matched;
  }

  const MultiBoxTarget op_;
  const MultiBoxTarget::Args<T>& args_;
  const Anchors& anchors_;
  const int64_t image_, count_;
  const std::vector<Truth> truths_;
  BipartiteMatcher matcher_;
  const HardNegativeMiner<T> miner_;
};

template <typename T>
void Run(const Cpu& cpu, const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args) {
  const int64_t count = args.anchors.shape[1];
  const bool shared = args.anchors.shape[0] == 1;
  const Anchors shared_anchors(cpu, args.anchors.data, shared ? count : 0);
  cpu.ForParts(args.boxes.shape[0], 64 * count, [&](const Cpu& inner, int64_t image) {
    const Anchors own_anchors(inner, AnchorsOf(args, image), shared ? 0 : count);
    ImageTargets<T>(op, args, shared ? shared_anchors : own_anchors, image).Write(inner);
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(MultiBoxTarget)

}  // namespace detops
