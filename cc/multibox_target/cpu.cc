// No IoU matrix is stored. One pass keeps each anchor's best truth and each truth's best anchor in
// each of a few slices; a truth that loses its anchor looks again in that slice only.
#include "cc/multibox_target/op.h"

#include <queue>

#include "cc/boxes/cpu.h"
#include "cc/multibox_target/rules.h"
#include "cc/simd/exp.h"
#include "cc/simd/strip.h"

namespace detops {
namespace {

constexpr int64_t kMaxSlices = 32, kLeastSlice = 1024;

template <typename R>
BoxList ListAnchors(const R* corners, int64_t count) {
  BoxList anchors(count);
  for (int64_t anchor = 0; anchor < count; ++anchor) {
    const Box<float> box = BoxAt(corners + 4 * anchor);
    if (!IsFinite(box)) {
      Refuse("`anchors` row ", anchor, " must be finite, but it is ",
             Listed<R>{corners + 4 * anchor, 4}, ".");
    }
    anchors.Set(anchor, box);
  }
  return anchors;
}

// Writes the odds against the background for `count` rows of logits from `row` on.
template <typename T>
void FindOdds(const In<T, 3>& view, int64_t row, int64_t count, float* odds) {
  using R = Real<T>;
  const Reader<T> logits(view);
  const int64_t classes = view.shape[2];
  // In separate loops over a block, the rows' long chains of operations overlap.
  constexpr int64_t kBlock = 64;
  Vec<R> sums[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t size = Min(kBlock, count - first);
    std::fill_n(sums, size, Vec<R>{});
    for (int64_t c = 1; c < classes; c += kLanes<R>) {
      const auto used = Iota<IntLike<R>>() < static_cast<IntLike<R>>(classes - c);
      for (int64_t n = 0, at = (row + first) * classes; n < size; ++n, at += classes) {
        const Vec<R> margins = logits.Vector(at + c) - Broadcast(Widen(view[at]));
        sums[n] += used ? Exp(margins) : Vec<R>{};
      }
    }
    for (int64_t n = 0; n < size; ++n) {
      const auto sum = static_cast<float>(SumOfLanes(sums[n]));
      odds[first + n] =
          AreModerate(sum) ? sum : ExtremeHardness(&view[(row + first + n) * classes], classes);
    }
  }
}

template <typename T>
class ImageTargets {
 public:
  ImageTargets(const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args,
               const BoxList& anchors, int64_t image)
      : op_(op),
        args_(args),
        anchors_(anchors),
        image_(image),
        count_(args.anchors.shape[1]),
        slice_size_(RoundUp(Max(kLeastSlice, CeilDiv(count_, kMaxSlices)), kBoxLanes)),
        slices_(CeilDiv(count_, slice_size_)),
        best_ious_(CeilDiv(count_, kBoxLanes)),
        best_truths_(CeilDiv(count_, kBoxLanes)),
        odds_(op.mines() ? count_ : 0),
        matches_(&args.matches[image * count_]) {
    ListTruths();
    bids_.resize(truths_.size() * slices_);
  }

  void Write(const Cpu& cpu) {
    cpu.ForEach(slices_, [&](int64_t slice) { Compare(slice); });
    Claim();
    const int64_t positives = MatchOverlapping();
    const uint64_t least_bid = op_.mines() ? Mine(NegativesWanted(op_, positives)) : 0;
    cpu.ForEach(slices_, [&](int64_t slice) { WriteSlice(Slice(slice), least_bid); });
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
    const int64_t begin = anchors.begin / kBoxLanes, end = CeilDiv(anchors.end, kBoxLanes);
    Vec<float>* best_ious = best_ious_.data();
    Vec<int32_t>* best_truths = best_truths_.data();
    const Boxes* boxes = &anchors_.Vector(0);
    std::fill(best_ious + begin, best_ious + end, Vec<float>{});
    std::fill(best_truths + begin, best_truths + end, Vec<int32_t>{});
    std::fill(matches_ + anchors.begin, matches_ + anchors.end, -1);

    for (size_t t = 0; t < truths_.size(); ++t) {
      const Boxes truth = Repeated(truths_[t].box);
      const Vec<int32_t> row = Broadcast(truths_[t].row);
      Vec<float> top_iou{};
      Vec<int32_t> top_vector{};
      for (int64_t v = begin; v < end; ++v) {
        if (!Any(Intersection(boxes[v], truth) > 0)) continue;
        const Vec<float> iou = Iou(boxes[v], truth);
        best_truths[v] = iou > best_ious[v] ? row : best_truths[v];
        best_ious[v] = Max(iou, best_ious[v]);
        top_vector = iou > top_iou ? Broadcast(static_cast<int32_t>(v)) : top_vector;
        top_iou = Max(iou, top_iou);
      }
      uint64_t& bid = bids_[t * slices_ + slice];
      for (int lane = 0; lane < kBoxLanes; ++lane) {
        if (top_iou[lane] > 0)
          bid = Max(bid, Bid(top_iou[lane], top_vector[lane] * kBoxLanes + lane));
      }
    }
    if (op_.mines()) {
      FindOdds(args_.logits, image_ * count_ + anchors.begin, anchors.size(),
               &odds_[anchors.begin]);
    }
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
      const int32_t match = (claimed < 0) & Overlaps(op, ious[anchor]) ? nearest : claimed;
      matches[anchor] = match;
      positives += match >= 0;
    }
    return positives;
  }

  // Makes the odds of anchors that are no candidates negative, and returns the least bid among
  // the `wanted` hardest of the others. Only one bucket of a histogram needs to be put in order.
  uint64_t Mine(int64_t wanted) {
    const float* ious = best_ious();
    const float threshold = op_.negative_mining_thresh;
    const int32_t* matches = matches_;
    float* odds = odds_.data();
    const int64_t count = count_;
    for (int64_t anchor = 0; anchor < count; ++anchor) {
      const float own = odds[anchor];
      odds[anchor] = (matches[anchor] < 0) & (ious[anchor] < threshold) ? own : -1;
    }
    if (wanted == 0) return ~uint64_t{0};

    constexpr int kShift = 21, kBuckets = 1 << (32 - kShift);
    const auto bucket_of = [&](int64_t anchor) {
      return BitCast<uint32_t>(odds[anchor]) >> kShift;
    };
    int32_t sizes[kBuckets] = {};
    for (int64_t anchor = 0; anchor < count; ++anchor) ++sizes[bucket_of(anchor)];
    uint32_t bucket = kBuckets / 2 - 1;  // the last with no sign bit
    for (; wanted > sizes[bucket]; wanted -= sizes[bucket--]) {
      if (bucket == 0) return 0;
    }
    std::vector<uint64_t> bids;
    for (int64_t anchor = 0; anchor < count; ++anchor) {
      if (bucket_of(anchor) == bucket) bids.push_back(Bid(odds[anchor], anchor));
    }
    std::nth_element(bids.begin(), bids.end() - wanted, bids.end());
    return *(bids.end() - wanted);
  }

  void WriteSlice(Range anchors, uint64_t least_bid) const {
    const int64_t first = image_ * count_;
    int32_t* labels = &args_.label_targets[first];
    Real<T>* weights = &args_.label_weights[first];
    std::fill_n(&args_.box_targets[4 * (first + anchors.begin)], 4 * anchors.size(), Real<T>{0});
    std::fill_n(&args_.box_weights[first + anchors.begin], anchors.size(), Real<T>{0});
    if (op_.mines()) {
      // Bid(odds, anchor) >= least_bid, in a form that vectorises. All ones is a NaN.
      const float least = ScoreOf(least_bid);
      const auto last_tie = ~static_cast<uint32_t>(least_bid);
      const auto ignore = static_cast<int32_t>(op_.ignore_label);
      const float* odds = odds_.data();
      for (auto anchor = static_cast<int32_t>(anchors.begin); anchor < anchors.end; ++anchor) {
        const bool wins_tie = static_cast<uint32_t>(anchor) <= last_tie;
        const bool mined = (odds[anchor] > least) | ((odds[anchor] == least) & wins_tie);
        labels[anchor] = mined ? 0 : ignore;
        weights[anchor] = mined ? 1 : 0;
      }
    } else {
      std::fill(labels + anchors.begin, labels + anchors.end, 0);
      std::fill(weights + anchors.begin, weights + anchors.end, Real<T>{1});
    }
    for (int64_t anchor = anchors.begin; anchor < anchors.end; ++anchor) {
      if (matches_[anchor] >= 0) WritePositive(op_, args_, image_, anchor, matches_[anchor]);
    }
  }

  const MultiBoxTarget& op_;
  const MultiBoxTarget::Args<T>& args_;
  const BoxList& anchors_;
  const int64_t image_, count_, slice_size_, slices_;
  const Buffer<Vec<float>> best_ious_;
  const Buffer<Vec<int32_t>> best_truths_;
  const Buffer<float> odds_;
  int32_t* const matches_;
  std::vector<Truth> truths_;
  std::vector<uint64_t> bids_;  // [truths, slices]
};

template <typename T>
void Run(const Cpu& cpu, const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args) {
  const int64_t count = args.anchors.shape[1];
  const bool shared = args.anchors.shape[0] == 1;
  const BoxList shared_anchors = ListAnchors(args.anchors.data, shared ? count : 0);
  cpu.ForParts(args.boxes.shape[0], 64 * count, [&](const Cpu& inner, int64_t image) {
    const BoxList own_anchors = ListAnchors(AnchorsOf(args, image), shared ? 0 : count);
    ImageTargets<T>(op, args, shared ? shared_anchors : own_anchors, image).Write(inner);
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(MultiBoxTarget)

}  // namespace detops
