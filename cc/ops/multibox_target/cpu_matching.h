// Greedy bipartite matching: of all pairs of a free truth and a free anchor, match the one with the
// highest IoU, and repeat. Ties go to the first anchor, and then to the first truth.
#pragma once

#include "cc/ops/multibox_target/cpu_anchors.h"
#include "cc/ops/multibox_target/rules.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Truth {
  Box<float> box;
  int32_t row;  // in `boxes`
};

struct Match {
  int64_t anchor;
  int32_t row;
};

// The truths that can still compete for an anchor.
class Rivals {
 public:
  explicit Rivals(const std::vector<Truth>& truths)
      : boxes_(CeilDiv(static_cast<int64_t>(truths.size()), kBoxLanes)) {
    for (size_t n = 0; n < truths.size(); ++n) {
      SetLane(boxes_[n / kBoxLanes], n % kBoxLanes, truths[n].box);
    }
  }

  // An empty box overlaps nothing.
  void Remove(int32_t truth) { SetLane(boxes_[truth / kBoxLanes], truth % kBoxLanes, {}); }

  // Returns a ScoreIndexKey.
  uint64_t BestFor(const Box<float>& box) const {
    const Boxes anchor = Repeated(box);
    Vec<float> top{};
    Vec<int32_t> top_truth{}, truth = Iota<int32_t>();
    for (const Boxes& boxes : boxes_) {
      const Vec<float> iou = Iou(anchor, boxes);
      top_truth = iou > top ? truth : top_truth;
      top = Max(iou, top);
      truth += kBoxLanes;
    }
    uint64_t best = 0;
    for (int lane = 0; lane < kBoxLanes; ++lane) {
      best = Max(best, ScoreIndexKey(top[lane], top_truth[lane]));
    }
    return best;
  }

 private:
  std::vector<Boxes> boxes_;
};

class BipartiteMatcher {
 public:
  BipartiteMatcher(const Anchors& anchors, const std::vector<Truth>& truths)
      : anchors_(anchors),
        truths_(truths),
        free_(anchors.blocks() * kBlockVectors),
        rivals_(truths),
        best_(truths.size()) {
    std::fill_n(free_.data(), anchors.blocks() * kBlockVectors, Broadcast(-1));
  }

  // A mask of the anchors in this vector that are not matched.
  DETOPS_INLINE Vec<int32_t> Free(int64_t vector) const { return free_[vector]; }

  // A priority queue holds each truth's best anchor. An entry goes stale when another truth takes
  // that anchor, and is then searched anew when it reaches the top. The new IoU can only be lower,
  // so a top entry that is not stale is the best of all pairs.
  //
  // Among like truths, each match makes all the entries stale. So once the new searches have cost
  // as much as the first ones, chains take over, which are slower for a few conflicts.
  const std::vector<Match>& MatchAll(const Cpu& cpu) {
    const auto count = static_cast<int32_t>(truths_.size());
    // (key of the anchor, -index of the truth), so that ties go to the first truth.
    std::vector<std::pair<uint64_t, int32_t>> entries(count);
    cpu.ForRanges(count, anchors_.blocks() * kBlock, [&](int64_t begin, int64_t end) {
      for (auto truth = static_cast<int32_t>(begin); truth < end; ++truth) {
        best_[truth] = BestFreeAnchor(truths_[truth].box);
        entries[truth] = {best_[truth], -truth};
      }
    });
    std::priority_queue queue(entries.begin(), entries.end());
    for (int32_t searches = 0; !queue.empty();) {
      const int32_t truth = -queue.top().second;
      queue.pop();
      if (IsSettled(truth)) continue;
      if (BestIsFree(truth)) {
        TakeBest(truth);
      } else if (searches < count) {
        ++searches;
        best_[truth] = BestFreeAnchor(truths_[truth].box);
        queue.emplace(best_[truth], -truth);
      } else {
        FollowChain(truth);
      }
    }
    return matches_;
  }

 private:
  // Whether the truth is matched, or has no anchor left to match.
  bool IsSettled(int32_t truth) const { return ScoreOf(best_[truth]) <= kMinMatchIou; }

  bool BestIsFree(int32_t truth) const {
    const int64_t anchor = IndexOf(best_[truth]);
    return free_[anchor / kBoxLanes][anchor % kBoxLanes];
  }

  void TakeBest(int32_t truth) {
    const int64_t anchor = IndexOf(best_[truth]);
    matches_.push_back({anchor, truths_[truth].row});
    free_[anchor / kBoxLanes][anchor % kBoxLanes] = 0;
    rivals_.Remove(truth);
    best_[truth] = 0;
  }

  // Settles a truth by the nearest-neighbour chain. A truth and an anchor that are each other's
  // best would be matched whatever came first, so they can be matched at once. If the anchor
  // prefers a rival, that is settled first. Each link is a better pair than the last, so a truth in
  // the chain is no rival to those after it. Each joins once and leaves once, which bounds the
  // searches.
  void FollowChain(int32_t first) {
    RecordUse(FastPath::kMatchingChain);
    std::vector<int32_t> chain = {first};
    while (!chain.empty()) {
      const int32_t truth = chain.back();
      rivals_.Remove(truth);
      if (!BestIsFree(truth)) best_[truth] = BestFreeAnchor(truths_[truth].box);
      if (!IsSettled(truth)) {
        const uint64_t rival = rivals_.BestFor(anchors_[IndexOf(best_[truth])]);
        if (rival > ScoreIndexKey(ScoreOf(best_[truth]), truth)) {
          chain.push_back(IndexOf(rival));
          continue;
        }
        TakeBest(truth);
      }
      chain.pop_back();
    }
  }

  // Returns a ScoreIndexKey, whose score is kMinMatchIou if no anchor is better than that. This is
  // branch and bound: after the group with the highest bound, nearly all others can be skipped.
  uint64_t BestFreeAnchor(const Box<float>& box) const {
    const Boxes truth = Repeated(box);
    float highest_bound = kMinMatchIou;
    int64_t first_group = -1;
    for (int64_t block = 0; block < anchors_.blocks(); ++block) {
      const Vec<float> bounds = anchors_.IouBounds(block, truth);
      for (int lane : LanesWhere(bounds > highest_bound)) {
        if (bounds[lane] <= highest_bound) continue;
        highest_bound = bounds[lane];
        first_group = block * kBoxLanes + lane;
      }
    }
    uint64_t best = ScoreIndexKey(kMinMatchIou, 0);
    if (first_group < 0) return best;
    best = SearchGroup(truth, first_group, best);
    int64_t searched = 0;
    for (int64_t block = 0; block < anchors_.blocks(); ++block) {
      for (int lane : LanesWhere(anchors_.IouBounds(block, truth) >= ScoreOf(best))) {
        best = SearchGroup(truth, block * kBoxLanes + lane, best);
        ++searched;
      }
    }
    if (searched < anchors_.filled_groups()) RecordUse(FastPath::kSkippedAnchors);
    return best;
  }

  // Returns `best`, or the key of a better free anchor in the group.
  uint64_t SearchGroup(const Boxes& truth, int64_t group, uint64_t best) const {
    Vec<float> top{};
    Vec<int32_t> top_vector{};
    for (int32_t v = 0; v < kGroupVectors; ++v) {
      const int64_t at = group * kGroupVectors + v;
      const Vec<float> iou = Where(free_[at], Iou(anchors_.Vector(at), truth));
      top_vector = iou > top ? Broadcast(v) : top_vector;
      top = Max(iou, top);
    }
    if (!Any(top >= ScoreOf(best))) return best;
    for (int lane = 0; lane < kBoxLanes; ++lane) {
      const int64_t anchor = group * kGroup + top_vector[lane] * kBoxLanes + lane;
      best = Max(best, ScoreIndexKey(top[lane], anchor));
    }
    return best;
  }

  const Anchors& anchors_;
  const std::vector<Truth>& truths_;
  const Buffer<Vec<int32_t>> free_;
  Rivals rivals_;
  std::vector<uint64_t> best_;  // each truth's last BestFreeAnchor(), or 0 once it is matched
  std::vector<Match> matches_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
