// No IoU matrix is stored. One sweep writes every anchor as unmatched. Then each truth searches for
// its best anchor, and each block of anchors for its best truths; both skip the groups of anchors
// that cannot matter.
#include "cc/multibox_target/op.h"

#include "cc/multibox_target/cpu_claims.h"
#include "cc/multibox_target/cpu_mining.h"
#include "cc/simd/filler.h"

namespace detops {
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
        claims_(anchors),
        miner_(args.logits, image, op.mines() ? count_ : 0) {
    ListTruths();
  }

  void Write(const Cpu& cpu) {
    cpu.ForRanges(anchors_.blocks(), 32 * kBlock, [&](int64_t begin, int64_t end) {
      Sweep({begin * kBlock, Min(end * kBlock, count_)});
    });
    std::atomic<int64_t> positives = 0;
    claims_.Settle(cpu, truths_, [&](int64_t anchor, int32_t row) {
      Match(anchor, row);
      miner_.KeepOnly(anchor / kBoxLanes, claims_.Free(anchor / kBoxLanes));
      ++positives;
    });
    cpu.ForRanges(anchors_.blocks(), kBlock * truths_.size(), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) positives += MatchBlock(block);
    });
    if (!op_.mines()) return;
    miner_.Choose(NegativesWanted(op_, positives), [&](int64_t anchor) {
      args_.label_targets[image_ * count_ + anchor] = 0;
      args_.label_weights[image_ * count_ + anchor] = 1;
    });
  }

 private:
  // For each anchor of a block, the truth with the greatest IoU.
  struct Nearest {
    Vec<float> ious[kBlockVectors];
    Vec<int32_t> rows[kBlockVectors];
  };

  void ListTruths() {
    for (int32_t row = 0; row < args_.boxes.shape[1]; ++row) {
      const int64_t at = image_ * args_.boxes.shape[1] + row;
      if (args_.labels[at] == -1) continue;
      Require(IsLabel(args_.labels[at]), "`labels` row ", row, " of image ", image_,
              " must be a class from 0 or -1 (padding), but it is ", args_.labels[at], ".");
      truths_.push_back({BoxAt(&args_.boxes[4 * at]), row});
      Require(IsFinite(truths_.back().box), "`boxes` row ", row, " of image ", image_,
              " must be finite, but it is ", Listed<Real<T>>{&args_.boxes[4 * at], 4}, ".");
    }
  }

  // All that touches every anchor is bound by memory, so its reads and writes are made together.
  void Sweep(Range anchors) const {
    const int64_t first = image_ * count_ + anchors.begin, count = anchors.size();
    const bool mines = op_.mines();
    // Large logits would push the box targets, of which few are written again, out of the cache.
    const bool streams = ExceedsCache(args_.box_targets) || (mines && ExceedsCache(args_.logits));
    Filler<R> box_targets(&args_.box_targets[4 * first], 4 * count, 0, streams);
    Filler<R> box_weights(&args_.box_weights[first], count, 0);
    Filler<int32_t> labels(&args_.label_targets[first], count,
                           static_cast<int32_t>(mines ? op_.ignore_label : 0));
    Filler<R> label_weights(&args_.label_weights[first], count, !mines);
    Filler<int32_t> matches(&args_.matches[first], count, -1);

    // Two streams of logits arrive sooner than one, so the halves take turns.
    const int64_t begin = anchors.begin / kBoxLanes, vectors = CeilDiv(count, kBoxLanes);
    for (int64_t n = 0; n < vectors; ++n) {
      box_targets.Advance(4 * kBoxLanes);
      box_weights.Advance(kBoxLanes);
      labels.Advance(kBoxLanes);
      label_weights.Advance(kBoxLanes);
      matches.Advance(kBoxLanes);
      if (mines) miner_.Estimate(begin + n / 2 + n % 2 * CeilDiv(vectors, 2));
    }
  }

  void Match(int64_t anchor, int32_t row) const {
    args_.matches[image_ * count_ + anchor] = row;
    WritePositive(op_, args_, image_, anchor, row);
  }

  // Returns a bit for each group that it wrote. IoUs below both thresholds may be left out.
  uint32_t FindNearest(int64_t block, Nearest& nearest) const {
    const float least = Min(LeastOverlap(op_), op_.mines() ? op_.negative_mining_thresh : INFINITY);
    const Boxes* boxes = &anchors_.Vector(block * kBlockVectors);
    uint32_t written = 0;
    for (const Truth& own : truths_) {
      const Boxes truth = Repeated(own.box);
      const Vec<int32_t> row = Broadcast(own.row);
      ForEachLane(anchors_.Bounds(block, truth) >= least, [&](int group) {
        const bool is_first = (written >> group & 1) == 0;
        written |= 1u << group;
        for (int64_t v = group * kGroupVectors; v < (group + 1) * kGroupVectors; ++v) {
          const Vec<float> iou = Iou(boxes[v], truth);
          nearest.rows[v] = is_first ? row : iou > nearest.ious[v] ? row : nearest.rows[v];
          nearest.ious[v] = is_first ? iou : Max(iou, nearest.ious[v]);
        }
      });
    }
    return written;
  }

  // Matches anchors that no truth claimed, and returns how many.
  int64_t MatchBlock(int64_t block) const {
    static_assert(kGroup <= 64, "a group's anchors are the bits of a word");
    Nearest nearest;
    int64_t matched = 0;
    ForEachBit(FindNearest(block, nearest), [&](int group) {
      uint64_t bits = 0;
      for (int64_t n = 0; n < kGroupVectors; ++n) {
        const int64_t v = group * kGroupVectors + n, vector = block * kBlockVectors + v;
        const Vec<int32_t> matches = claims_.Free(vector) & (nearest.ious[v] > LeastOverlap(op_));
        bits |= uint64_t{BitsOf(matches)} << n * kBoxLanes;
        miner_.KeepOnly(vector, ~matches & (nearest.ious[v] < op_.negative_mining_thresh));
      }
      ForEachBit(bits, [&](int bit) {
        const int64_t at = group * kGroup + bit;
        Match(block * kBlock + at, nearest.rows[at / kBoxLanes][at % kBoxLanes]);
        ++matched;
      });
    });
    return matched;
  }

  const MultiBoxTarget op_;
  const MultiBoxTarget::Args<T>& args_;
  const Anchors& anchors_;
  const int64_t image_, count_;
  Claims claims_;
  const Miner<T> miner_;
  std::vector<Truth> truths_;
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

DETOPS_END_TARGET
DETOPS_KERNEL(MultiBoxTarget)

}  // namespace detops
