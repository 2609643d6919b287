// Kept boxes in a bounding volume hierarchy, so that a candidate meets only those near it.
//
// Any box that may come to be kept has its slot from the start, so the tree is balanced and never
// rebuilt. A node's bounds cover only the boxes kept so far. The slots' order decides how much a
// search can skip, and never what it finds.
#pragma once

#include "cc/common/boxes/cpu.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/cpu_kd_order.h"

namespace detops {
inline namespace DETOPS_BACKEND {

DETOPS_INLINE const Box<float>& HullOf(const Box<float>& box) { return box; }
DETOPS_INLINE const Box<float>& HullOf(const RotatedBox& box) { return box.hull; }

// Other boxes have an IoU of 0 with all, and stay out of the tree.
DETOPS_INLINE bool CanOverlap(const Box<float>& box) {
  return box.area() > 0 && box.area() < INFINITY;
}
DETOPS_INLINE bool CanOverlap(const RotatedBox& box) { return box.area() > 0; }

struct AreaRange {
  float least, most;
};

DETOPS_INLINE AreaRange AreaOf(const Box<float>& box) { return {box.area(), box.area()}; }

// The error of a rotated IoU is some float64 steps times the boxes' aspect ratio. Up to this ratio
// it is far below kRotatedIouError. A thinner box counts as having any area.
constexpr double kMostAspect = 0x1p20;
constexpr float kRotatedIouError = 1e-4f;

DETOPS_INLINE AreaRange AreaOf(const RotatedBox& box) {
  if (Max(box.half_width, box.half_height) > kMostAspect * Min(box.half_width, box.half_height)) {
    return {0, INFINITY};
  }
  // Clamping only brings two areas closer.
  using Limits = std::numeric_limits<float>;
  const auto area = static_cast<float>(Clamp<double>(box.area(), Limits::min(), Limits::max()));
  return {area, area};
}

// A mask of the groups in which a box may overlap `box` by more than `threshold`.
DETOPS_INLINE Vec<int32_t> MayOverlap(const GroupExtents& groups, const Box<float>& box,
                                      float threshold) {
  const Boxes boxes = Repeated(box);
  return Touch(boxes, groups.hull) & (groups.IouBounds(boxes) >= threshold);
}

// The IoU of two hulls is no bound on that of the rotated boxes in them, but the ratio of areas is.
DETOPS_INLINE Vec<int32_t> MayOverlap(const GroupExtents& groups, const RotatedBox& box,
                                      float threshold) {
  const float ratio = Max(threshold - kRotatedIouError, 0.0f);
  const AreaRange area = AreaOf(box);
  return Touch(Repeated(box.hull), groups.hull) & (groups.most_area >= ratio * area.least) &
         (ratio * groups.least_area <= area.most);
}

// `B` is Box<float> or RotatedBox.
template <typename B>
class KeptInTree {
 public:
  // For the candidates candidate_at(0) to candidate_at(count - 1) of an image with this many boxes.
  template <typename Getter>
  KeptInTree(int64_t boxes, int64_t count, Getter candidate_at) : slots_(boxes), kept_(count) {
    KdOrder order(boxes);
    for (int64_t n = 0; n < count; ++n) {
      const Candidate<B> candidate = candidate_at(n);
      if (CanOverlap(candidate.box))
        order.Add(candidate.index, candidate.label, HullOf(candidate.box));
    }
    int32_t slots = 0;
    for (int32_t index : order.Sorted()) slots_[index] = slots++;
    int64_t nodes = Max(slots, 1);
    do {
      nodes = CeilDiv(nodes, kBoxLanes);
      levels_.emplace_back(nodes, EmptyNode());
    } while (nodes > 1);
  }

  void Add(const Candidate<B>& kept) {
    if (!CanOverlap(kept.box)) return;
    int64_t child = slots_[kept.index];
    kept_[child] = kept.box;
    for (std::vector<Node>& level : levels_) {
      Cover(level[child / kBoxLanes], child % kBoxLanes, kept);
      child /= kBoxLanes;
    }
  }

  bool Suppress(const Candidate<B>& candidate, float threshold) const {
    // No IoU is above 1, which bounds that leave room for rounding cannot show.
    if (threshold == 1 || !CanOverlap(candidate.box)) return false;
    return Search(levels_.size() - 1, 0, candidate, threshold);
  }

 private:
  // Each lane bounds a child: a node of the level below or, on level 0, a slot.
  struct Node {
    GroupExtents extents;
    Vec<int32_t> least_label, most_label;
  };

  static Node EmptyNode() {
    return {
        {Repeated({INFINITY, INFINITY, -INFINITY, -INFINITY}), Broadcast(INFINITY), Vec<float>{}},
        Broadcast(INT32_MAX),
        Broadcast(INT32_MIN)};
  }

  static DETOPS_INLINE void Cover(Node& node, int64_t lane, const Candidate<B>& kept) {
    const AreaRange area = AreaOf(kept.box);
    GroupExtents& extents = node.extents;
    SetLane(extents.hull, lane, Hull(LaneAt(extents.hull, lane), HullOf(kept.box)));
    extents.least_area[lane] = Min<float>(extents.least_area[lane], area.least);
    extents.most_area[lane] = Max<float>(extents.most_area[lane], area.most);
    node.least_label[lane] = Min<int32_t>(node.least_label[lane], kept.label);
    node.most_label[lane] = Max<int32_t>(node.most_label[lane], kept.label);
  }

  bool Search(size_t level, int64_t at, const Candidate<B>& candidate, float threshold) const {
    const Node& node = levels_[level][at];
    const Vec<int32_t> may_suppress = MayOverlap(node.extents, candidate.box, threshold) &
                                      (node.least_label <= candidate.label) &
                                      (node.most_label >= candidate.label);
    for (int lane : LanesWhere(may_suppress)) {
      const int64_t child = at * kBoxLanes + lane;
      if (level == 0 ? Overlap(candidate.box, kept_[child], threshold)
                     : Search(level - 1, child, candidate, threshold)) {
        return true;
      }
    }
    return false;
  }

  const Buffer<int32_t> slots_;            // by index
  const Buffer<B> kept_;                   // by slot
  std::vector<std::vector<Node>> levels_;  // the last is the root
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
