// Greedy bipartite matching: of all pairs of a free truth and a free anchor, match the one with the
// highest IoU, and repeat.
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

class BipartiteMatcher {
 public:
  explicit BipartiteMatcher(const Anchors& anchors)
      : anchors_(anchors), free_(anchors.blocks() * kBlockVectors) {
    std::fill_n(free_.data(), anchors.blocks() * kBlockVectors, Broadcast(-1));
  }

  // A mask of the anchors in this vector that are not matched.
  DETOPS_INLINE Vec<int32_t> Free(int64_t vector) const { return free_[vector]; }

  // A priority queue holds each truth's best anchor. An entry goes stale when another truth takes
  // that anchor, and is then searched anew when it reaches the top. The new IoU can only be lower,
  // so a top entry that is not stale is the best of all pairs.
  std::vector<Match> MatchAll(const Cpu& cpu, const std::vector<Truth>& truths) {
    // (key of the anchor, -index of the truth), so that ties go to the first truth.
    std::vector<std::pair<uint64_t, int64_t>> best(truths.size());
    const int64_t cost = anchors_.blocks() * kBlock;
    cpu.ForRanges(static_cast<int64_t>(best.size()), cost, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) best[n] = {BestFreeAnchor(truths[n].box), -n};
    });
    std::vector<Match> matches;
    std::priority_queue queue(best.begin(), best.end());
    while (!queue.empty() && ScoreOf(queue.top().first) > kMinMatchIou) {
      const int64_t anchor = IndexOf(queue.top().first), n = -queue.top().second;
      queue.pop();
      if (Vec<int32_t>& lanes = free_[anchor / kBoxLanes]; lanes[anchor % kBoxLanes]) {
        lanes[anchor % kBoxLanes] = 0;
        matches.push_back({anchor, truths[n].row});
      } else {
        queue.emplace(BestFreeAnchor(truths[n].box), -n);
      }
    }
    return matches;
  }

 private:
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
  const Buffer<Vec<int32_t>> free_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
