// No IoU matrix is stored. One pass keeps each anchor's best truth and each truth's best anchor in
// each of a few slices; a truth that loses its anchor looks again in that slice only.
#include "cc/multibox_target/op.h"

#include <queue>

#include "cc/boxes/cpu.h"
#include "cc/multibox_target/cpu_mining.h"

namespace detops {
namespace {

constexpr int64_t kMaxSlices = 32, kLeastSlice = 1024;
// Anchors that follow each other mostly lie together, so a truth can skip whole runs of them.
constexpr int64_t kRun = 64, kVectorsPerRun = kRun / kBoxLanes;

struct Anchors {
  template <typename R>
  Anchors(const R* corners, int64_t count) : boxes(RoundUp(count, kRun)) {
    for (int64_t anchor = 0; anchor < count; ++anchor) {
      const Box<float> box = BoxAt(corners + 4 * anchor);
      if (!IsFinite(box)) {
        Refuse("`anchors` row ", anchor, " must be finite, but it is ",
               Listed<R>{corners + 4 * anchor, 4}, ".");
      }
      boxes.Set(anchor, box);
      if (anchor % kRun == 0) hulls.push_back(box);
      Box<float>& hull = hulls.back();
      hull = {Min(hull.x1, box.x1), Min(hull.y1, box.y1), Max(hull.x2, box.x2),
              Max(hull.y2, box.y2)};
    }
    for (int64_t anchor = count; anchor % kRun != 0; ++anchor) boxes.Set(anchor, {});
  }

  BoxList boxes;
  std::vector<Box<float>> hulls;  // of each run
};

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
        slice_size_(RoundUp(Max(kLeastSlice, CeilDiv(count_, kMaxSlices)), kRun)),
        slices_(CeilDiv(count_, slice_size_)),
        best_ious_(CeilDiv(count_, kRun) * kVectorsPerRun),
        best_truths_(CeilDiv(count_, kRun) * kVectorsPerRun),
        miner_(args.logits, image, op.mines() ? count_ : 0),
        matches_(&args.matches[image * count_]) {
    ListTruths();
    bids_.resize(truths_.size() * slices_);
  }

  void Write(const Cpu& cpu) {
    cpu.ForEach(slices_, [&](int64_t slice) { Compare(slice); });
    Claim();
    const int64_t positives = MatchOverlapping();
    cpu.ForEach(slices_, [&](int64_t slice) { WriteSlice(Slice(slice)); });
    if (op_.mines()) WriteNegatives(NegativesWanted(op_, positives));
  }

 private:
  struct Truth {
    Box<float> box;
    int32_t row;
  };

  Range Slice(int64_t slice) const {
    return {slice * slice_size_, Min((slice + 1) * slice_size_, count_)};
  }
  const float* best_ious() const { return reinterpret_cast<const float*>(best_ious_.data()); }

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

  void Compare(int64_t slice) {
    const Range anchors = Slice(slice);
    const int64_t begin = anchors.begin / kBoxLanes, end = RoundUp(anchors.end, kRun) / kBoxLanes;
    Vec<float>* best_ious = best_ious_.data();
    Vec<int32_t>* best_truths = best_truths_.data();
    const Boxes* boxes = &anchors_.boxes.Vector(0);
    const Box<float>* hulls = anchors_.hulls.data();
    std::fill(best_ious + begin, best_ious + end, Vec<float>{});
    std::fill(best_truths + begin, best_truths + end, Vec<int32_t>{});
    std::fill(matches_ + anchors.begin, matches_ + anchors.end, -1);

    for (size_t t = 0; t < truths_.size(); ++t) {
      const Box<float> box = truths_[t].box;
      const Boxes truth = Repeated(box);
      const Vec<int32_t> row = Broadcast(truths_[t].row);
      Vec<float> top_iou{};
      Vec<int32_t> top_vector{};
      for (int64_t run = begin; run < end; run += kVectorsPerRun) {
        if (!(Intersection(hulls[run / kVectorsPerRun], box) > 0)) continue;
        for (int64_t v = run; v < run + kVectorsPerRun; ++v) {
          const Vec<float> iou = Iou(boxes[v], truth);
          best_truths[v] = iou > best_ious[v] ? row : best_truths[v];
          best_ious[v] = Max(iou, best_ious[v]);
          top_vector = iou > top_iou ? Broadcast(static_cast<int32_t>(v)) : top_vector;
          top_iou = Max(iou, top_iou);
        }
      }
      uint64_t bid = 0;
      for (int lane = 0; lane < kBoxLanes; ++lane) {
        bid = Max(bid, Bid(top_iou[lane], top_vector[lane] * kBoxLanes + lane));
      }
      bids_[t * slices_ + slice] = ScoreOf(bid) > 0 ? bid : 0;
    }
    if (op_.mines()) miner_.Estimate(anchors);
  }

  uint64_t BestFreeBid(int64_t truth) {
    uint64_t best = 0;
    for (int64_t slice = 0; slice < slices_; ++slice) {
      uint64_t& bid = bids_[truth * slices_ + slice];
      if (bid != 0 && matches_[IndexOf(bid)] >= 0) {
        bid = 0;
        for (int64_t anchor = Slice(slice).begin; anchor < Slice(slice).end; ++anchor) {
          const float iou = Iou(BoxAt(AnchorsOf(args_, image_) + 4 * anchor), truths_[truth].box);
          if (matches_[anchor] < 0 && iou > 0) bid = Max(bid, Bid(iou, anchor));
        }
      }
      best = Max(best, bid);
    }
    return best;
  }

  // Bipartite matching. A bid only ever falls, so one that is still valid on top is the best.
  void Claim() {
    std::priority_queue<std::pair<uint64_t, int64_t>> queue;  // (bid, -truth)
    const auto enqueue = [&](int64_t truth) {
      const uint64_t bid = BestFreeBid(truth);
      if (ScoreOf(bid) > kLeastClaim) queue.emplace(bid, -truth);
    };
    for (size_t truth = 0; truth < truths_.size(); ++truth) enqueue(static_cast<int64_t>(truth));
    while (!queue.empty()) {
      int32_t& match = matches_[IndexOf(queue.top().first)];
      const int64_t truth = -queue.top().second;
      queue.pop();
      if (match < 0) {
        match = truths_[truth].row;
      } else {
        enqueue(truth);
      }
    }
  }

  // Returns the number of matched anchors.
  int64_t MatchOverlapping() {
    const MultiBoxTarget op = op_;
    const float* ious = best_ious();
    const auto* truths = reinterpret_cast<const int32_t*>(best_truths_.data());
    int32_t* matches = matches_;
    int32_t positives = 0;
    for (int64_t anchor = 0, count = count_; anchor < count; ++anchor) {
      const int32_t claimed = matches[anchor], nearest = truths[anchor];
      const int32_t match = ((claimed < 0) & Overlaps(op, ious[anchor])) ? nearest : claimed;
      matches[anchor] = match;
      positives += match >= 0;
    }
    return positives;
  }

  void WriteSlice(Range anchors) const {
    const int64_t first = image_ * count_ + anchors.begin;
    const auto unmatched = static_cast<int32_t>(op_.mines() ? op_.ignore_label : 0);
    std::fill_n(&args_.box_targets[4 * first], 4 * anchors.size(), Real<T>{0});
    std::fill_n(&args_.box_weights[first], anchors.size(), Real<T>{0});
    std::fill_n(&args_.label_targets[first], anchors.size(), unmatched);
    std::fill_n(&args_.label_weights[first], anchors.size(), Real<T>(!op_.mines()));
    const int32_t* matches = matches_;
    for (int64_t anchor = anchors.begin; anchor < anchors.end; ++anchor) {
      if (matches[anchor] >= 0) WritePositive(op_, args_, image_, anchor, matches[anchor]);
    }
  }

  void WriteNegatives(int64_t wanted) {
    const auto is_candidate = [matches = matches_, ious = best_ious(),
                               threshold = op_.negative_mining_thresh](int64_t anchor) {
      return (matches[anchor] < 0) & (ious[anchor] < threshold);
    };
    miner_.Choose(wanted, is_candidate, [&](int64_t anchor) {
      args_.label_targets[image_ * count_ + anchor] = 0;
      args_.label_weights[image_ * count_ + anchor] = 1;
    });
  }

  const MultiBoxTarget& op_;
  const MultiBoxTarget::Args<T>& args_;
  const Anchors& anchors_;
  const int64_t image_, count_, slice_size_, slices_;
  const Buffer<Vec<float>> best_ious_;
  const Buffer<Vec<int32_t>> best_truths_;
  Miner<T> miner_;
  int32_t* const matches_;
  std::vector<Truth> truths_;
  std::vector<uint64_t> bids_;  // [truths, slices]
};

template <typename T>
void Run(const Cpu& cpu, const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args) {
  const int64_t count = args.anchors.shape[1];
  const bool shared = args.anchors.shape[0] == 1;
  const Anchors shared_anchors(args.anchors.data, shared ? count : 0);
  cpu.ForParts(args.boxes.shape[0], 64 * count, [&](const Cpu& inner, int64_t image) {
    const Anchors own_anchors(AnchorsOf(args, image), shared ? 0 : count);
    ImageTargets<T>(op, args, shared ? shared_anchors : own_anchors, image).Write(inner);
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(MultiBoxTarget)

}  // namespace detops
