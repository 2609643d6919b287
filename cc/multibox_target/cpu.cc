// No IoU matrix is stored. Each truth searches for its best anchor, and then each block of anchors
// for its best truths; both skip the groups of anchors that cannot matter.
#include "cc/multibox_target/op.h"

#include <atomic>
#include <queue>

#include "cc/multibox_target/cpu_anchors.h"
#include "cc/multibox_target/cpu_mining.h"

namespace detops {
namespace {

constexpr int64_t kBlockVectors = kBlock / kBoxLanes;

template <typename T>
class ImageTargets {
 public:
  ImageTargets(const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args,
               const Anchors& anchors, int64_t image)
      : op_(op),
        args_(args),
        anchors_(anchors),
        image_(image),
        count_(args.anchors.shape[1]),
        claims_(anchors.blocks() * kBlockVectors),
        miner_(args.logits, image, op.mines() ? count_ : 0) {
    std::fill_n(claims_.data(), anchors.blocks() * kBlockVectors, Broadcast(-1));
    ListTruths();
  }

  void Write(const Cpu& cpu) {
    Claim(cpu);
    std::atomic<int64_t> positives = 0;
    cpu.ForRanges(anchors_.blocks(), 64 * kBlock, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) positives += MatchBlock(block);
    });
    if (!op_.mines()) return;
    miner_.Choose(NegativesWanted(op_, positives), [&](int64_t anchor) {
      args_.label_targets[image_ * count_ + anchor] = 0;
      args_.label_weights[image_ * count_ + anchor] = 1;
    });
  }

 private:
  struct Truth {
    Box<float> box;
    int32_t row;
  };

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

  void RaiseBid(const Boxes& truth, int64_t group, uint64_t& bid) const {
    Vec<float> top{};
    Vec<int32_t> top_vector{};
    for (int32_t v = 0; v < kGroupVectors; ++v) {
      const int64_t at = group * kGroupVectors + v;
      const Vec<float> iou = Where(claims_[at] < 0, Iou(anchors_.Vector(at), truth));
      top_vector = iou > top ? Broadcast(v) : top_vector;
      top = Max(iou, top);
    }
    if (!Any(top >= ScoreOf(bid))) return;
    for (int lane = 0; lane < kBoxLanes; ++lane) {
      bid = Max(bid, Bid(top[lane], group * kGroup + top_vector[lane] * kBoxLanes + lane));
    }
  }

  // Its score is kLeastClaim if no anchor will do.
  uint64_t BestFreeBid(int64_t index) const {
    const Boxes truth = Repeated(truths_[index].box);
    // Starting with the group that promises most, the search skips nearly all others.
    float highest = kLeastClaim;
    int64_t first_group = -1;
    for (int64_t block = 0; block < anchors_.blocks(); ++block) {
      const Vec<float> bounds = anchors_.Bounds(block, truth);
      ForEachLane(bounds > highest, [&](int lane) {
        if (bounds[lane] <= highest) return;
        highest = bounds[lane];
        first_group = block * kBoxLanes + lane;
      });
    }
    uint64_t bid = Bid(kLeastClaim, 0);
    if (first_group < 0) return bid;
    RaiseBid(truth, first_group, bid);
    for (int64_t block = 0; block < anchors_.blocks(); ++block) {
      ForEachLane(anchors_.Bounds(block, truth) >= ScoreOf(bid),
                  [&](int lane) { RaiseBid(truth, block * kBoxLanes + lane, bid); });
    }
    return bid;
  }

  // Bipartite matching. A bid only ever falls, so one that is still valid on top is the best.
  void Claim(const Cpu& cpu) {
    std::vector<std::pair<uint64_t, int64_t>> bids(truths_.size());  // (bid, -truth)
    cpu.ForRanges(static_cast<int64_t>(bids.size()), count_, [&](int64_t begin, int64_t end) {
      for (int64_t truth = begin; truth < end; ++truth) bids[truth] = {BestFreeBid(truth), -truth};
    });
    std::priority_queue queue(bids.begin(), bids.end());
    while (!queue.empty() && ScoreOf(queue.top().first) > kLeastClaim) {
      const int64_t anchor = IndexOf(queue.top().first), truth = -queue.top().second;
      queue.pop();
      Vec<int32_t>& claims = claims_[anchor / kBoxLanes];
      if (claims[anchor % kBoxLanes] < 0) {
        claims[anchor % kBoxLanes] = truths_[truth].row;
      } else {
        queue.emplace(BestFreeBid(truth), -truth);
      }
    }
  }

  // An IoU that is below both thresholds may be left out.
  void FindNearest(int64_t block, Nearest& nearest) const {
    const float least = Min(LeastOverlap(op_), op_.mines() ? op_.negative_mining_thresh : INFINITY);
    const Boxes* boxes = &anchors_.Vector(block * kBlockVectors);
    for (const Truth& own : truths_) {
      const Boxes truth = Repeated(own.box);
      const Vec<int32_t> row = Broadcast(own.row);
      ForEachLane(anchors_.Bounds(block, truth) >= least, [&](int group) {
        for (int64_t v = group * kGroupVectors; v < (group + 1) * kGroupVectors; ++v) {
          const Vec<float> iou = Iou(boxes[v], truth);
          nearest.rows[v] = iou > nearest.ious[v] ? row : nearest.rows[v];
          nearest.ious[v] = Max(iou, nearest.ious[v]);
        }
      });
    }
  }

  void FillUnmatched(Range anchors) const {
    const int64_t first = image_ * count_ + anchors.begin;
    const auto label = static_cast<int32_t>(op_.mines() ? op_.ignore_label : 0);
    std::fill_n(&args_.box_targets[4 * first], 4 * anchors.size(), Real<T>{0});
    std::fill_n(&args_.box_weights[first], anchors.size(), Real<T>{0});
    std::fill_n(&args_.label_targets[first], anchors.size(), label);
    std::fill_n(&args_.label_weights[first], anchors.size(), Real<T>(!op_.mines()));
  }

  // Returns the number of matched anchors.
  int64_t MatchBlock(int64_t block) const {
    FillUnmatched({block * kBlock, Min((block + 1) * kBlock, count_)});
    Nearest nearest = {};
    FindNearest(block, nearest);
    int64_t positives = 0;
    for (int64_t v = 0, first = block * kBlock; v < kBlockVectors && first < count_;
         ++v, first += kBoxLanes) {
      const Vec<int32_t> claims = claims_[first / kBoxLanes];
      const Vec<int32_t> matches =
          ((claims < 0) & (nearest.ious[v] > LeastOverlap(op_))) ? nearest.rows[v] : claims;
      StoreFirst(&args_.matches[image_ * count_ + first], matches, count_ - first);
      ForEachLane(matches >= 0, [&](int lane) {
        WritePositive(op_, args_, image_, first + lane, matches[lane]);
        ++positives;
      });
      if (op_.mines()) {
        miner_.Estimate(first, (matches < 0) & (nearest.ious[v] < op_.negative_mining_thresh));
      }
    }
    return positives;
  }

  const MultiBoxTarget op_;
  const MultiBoxTarget::Args<T>& args_;
  const Anchors& anchors_;
  const int64_t image_, count_;
  const Buffer<Vec<int32_t>> claims_;  // the row of the truth that claimed each anchor, or -1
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
