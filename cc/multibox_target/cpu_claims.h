// Bipartite matching on the CPU: each truth claims the best anchor that is still free.
#pragma once

#include "cc/multibox_target/cpu_anchors.h"
#include "cc/multibox_target/rules.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Truth {
  Box<float> box;
  int32_t row;
};

class Claims {
 public:
  explicit Claims(const Anchors& anchors)
      : anchors_(anchors), free_(anchors.blocks() * kBlockVectors) {
    std::fill_n(free_.data(), anchors.blocks() * kBlockVectors, Broadcast(-1));
  }

  // Which of a vector of anchors no truth has claimed.
  DETOPS_INLINE Vec<int32_t> Free(int64_t vector) const { return free_[vector]; }

  // Calls claim(anchor, row). A bid only ever falls, so one that is still valid on top is the best.
  template <typename Claim>
  void Settle(const Cpu& cpu, const std::vector<Truth>& truths, Claim claim) {
    std::vector<std::pair<uint64_t, int64_t>> bids(truths.size());  // (bid, -truth)
    const int64_t cost = anchors_.blocks() * kBlock;
    cpu.ForRanges(static_cast<int64_t>(bids.size()), cost, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) bids[n] = {BestFreeBid(truths[n].box), -n};
    });
    std::priority_queue queue(bids.begin(), bids.end());
    while (!queue.empty() && ScoreOf(queue.top().first) > kLeastClaim) {
      const int64_t anchor = IndexOf(queue.top().first), n = -queue.top().second;
      queue.pop();
      if (Vec<int32_t>& lanes = free_[anchor / kBoxLanes]; lanes[anchor % kBoxLanes]) {
        lanes[anchor % kBoxLanes] = 0;
        claim(anchor, truths[n].row);
      } else {
        queue.emplace(BestFreeBid(truths[n].box), -n);
      }
    }
  }

 private:
  // Its score is kLeastClaim if no anchor will do.
  uint64_t BestFreeBid(const Box<float>& box) const {
    const Boxes truth = Repeated(box);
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

  void RaiseBid(const Boxes& truth, int64_t group, uint64_t& bid) const {
    Vec<float> top{};
    Vec<int32_t> top_vector{};
    for (int32_t v = 0; v < kGroupVectors; ++v) {
      const int64_t at = group * kGroupVectors + v;
      const Vec<float> iou = Where(free_[at], Iou(anchors_.Vector(at), truth));
      top_vector = iou > top ? Broadcast(v) : top_vector;
      top = Max(iou, top);
    }
    if (!Any(top >= ScoreOf(bid))) return;
    for (int lane = 0; lane < kBoxLanes; ++lane) {
      bid = Max(bid, Bid(top[lane], group * kGroup + top_vector[lane] * kBoxLanes + lane));
    }
  }

  const Anchors& anchors_;
  const Buffer<Vec<int32_t>> free_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
