// Anchors in vectors, with a bounding box around each group of them. Consecutive anchors mostly lie
// together and are of like size, so one upper bound on the IoU lets a truth skip a whole group.
// Shuffled anchors give the same results, more slowly.
#pragma once

#include "cc/common/boxes/cpu.h"
#include "cc/ops/multibox_target/rules.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A group is 64 anchors, so that a bound costs a sixty-fourth of the IoUs that it can save. A block
// has a group for each vector lane, so that its bounds take one vector operation.
constexpr int64_t kGroup = 64, kGroupVectors = kGroup / kBoxLanes, kBlock = kGroup * kBoxLanes;
constexpr int64_t kBlockVectors = kBlock / kBoxLanes;

class Anchors {
 public:
  template <typename R>
  Anchors(const Cpu& cpu, const R* corners, int64_t count)
      : count_(count),
        blocks_(CeilDiv(count, kBlock)),
        boxes_(blocks_ * kBlock / kBoxLanes),
        extents_(blocks_) {
    cpu.ForRanges(blocks_, 16 * kBlock, [&](int64_t begin, int64_t end) {
      for (int64_t anchor = begin * kBlock; anchor < end * kBlock; ++anchor) {
        const Box<float> box = anchor < count ? BoxAt(corners + 4 * anchor) : Box<float>{};
        if (!IsFinite(box)) {
          Refuse("`anchors` row ", anchor, " must be finite, but it is ",
                 Listed<R>{corners + 4 * anchor, 4}, ".");
        }
        SetLane(boxes_[anchor / kBoxLanes], anchor % kBoxLanes, box);
      }
      for (int64_t group = begin * kBoxLanes; group < end * kBoxLanes; ++group) MeasureGroup(group);
    });
    for (int64_t first = 0; first < count; first += kBoxLanes) {
      for (int lane : LanesWhere(IsPadding(Vector(first / kBoxLanes)))) {
        if (first + lane < count) padding_.push_back(first + lane);
      }
    }
  }

  const std::vector<int64_t>& padding() const { return padding_; }
  int64_t blocks() const { return blocks_; }
  int64_t filled_groups() const { return CeilDiv(count_, kGroup); }
  DETOPS_INLINE const Boxes& Vector(int64_t index) const { return boxes_[index]; }
  Box<float> operator[](int64_t anchor) const {
    return LaneAt(boxes_[anchor / kBoxLanes], anchor % kBoxLanes);
  }

  // For each group of the block, an upper bound on its anchors' IoU with `truth`.
  DETOPS_INLINE Vec<float> IouBounds(int64_t block, const Boxes& truth) const {
    return extents_[block].IouBounds(truth);
  }

 private:
  void MeasureGroup(int64_t group) const {
    Boxes hull = Vector(group * kGroupVectors);
    Vec<float> least = Broadcast(INFINITY), most{};
    for (int64_t v = group * kGroupVectors; v < (group + 1) * kGroupVectors; ++v) {
      const Boxes& boxes = Vector(v);
      hull = Hull(boxes, hull);
      least = Min(boxes.area(), least);
      most = Max(boxes.area(), most);
    }
    GroupExtents& groups = extents_[group / kBoxLanes];
    const int64_t lane = group % kBoxLanes;
    groups.hull.x1[lane] = AcrossLanes(hull.x1, Smaller())[0];
    groups.hull.y1[lane] = AcrossLanes(hull.y1, Smaller())[0];
    groups.hull.x2[lane] = AcrossLanes(hull.x2, Larger())[0];
    groups.hull.y2[lane] = AcrossLanes(hull.y2, Larger())[0];
    groups.least_area[lane] = AcrossLanes(least, Smaller())[0];
    groups.most_area[lane] = AcrossLanes(most, Larger())[0];
  }

  const int64_t count_, blocks_;
  const Buffer<Boxes> boxes_;  // padded with empty ones, which overlap nothing
  const Buffer<GroupExtents> extents_;
  std::vector<int64_t> padding_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
