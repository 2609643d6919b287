// Finds the corners of a head's points, a vector of points at a time.
#pragma once

#include "cc/ops/deformable_attention/geometry.h"
#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The corners of up to 16 points. Corner c of point p has the slot 16 c + p.
//
// Many points lie near the edge of a small level, so a branch for each corner would often be
// mispredicted. Instead, a corner off the map has the cell after the last, which holds zeros.
template <typename R>
struct CornerList {
  static constexpr int kPoints = 16, kSlots = kCorners * kPoints;

  // Calls visit(corner, slot, cell, weight) for each corner of each point.
  template <typename Visit>
  DETOPS_INLINE void ForEach(Visit visit) const {
    for (int point = 0; point < points; ++point) {
#pragma GCC unroll 4
      for (int corner = 0; corner < kCorners; ++corner) {
        const int slot = corner * kPoints + point;
        visit(corner, slot, int64_t{cells[slot]}, Broadcast(weights[slot]));
      }
    }
  }

  alignas(kCacheLine) IntLike<R> cells[kSlots];
  R weights[kSlots];
  int points;
};

// The points of all heads of all queries. A "head" below is a number in [batch, queries, heads].
template <typename R>
class AttentionPoints {
 public:
  static constexpr int kPoints = CornerList<R>::kPoints;

  // It raises an error for a bad row of `levels`.
  template <typename Inputs>
  explicit AttentionPoints(const Inputs& inputs)
      : count_(inputs.levels.shape[0]),
        cells_(static_cast<R>(inputs.values.shape[1])),
        locations_(inputs.locations),
        weights_(inputs.weights),
        levels_(lists() * kPoints / kLanes<R>) {
    for (int64_t point = 0; point < count_; ++point) {
      const int64_t* row = &inputs.levels[3 * point];
      Require(LevelFits(row, inputs.values.shape[1]), "`levels` row ", point, " is ",
              Listed<int64_t>{row, 3}, ", which does not lie within the ", inputs.values.shape[1],
              " cells of `values`.");
      AttentionLevel<Vec<R>>& level = levels_[point / kLanes<R>];
      level.first_cell[point % kLanes<R>] = static_cast<R>(row[0]);
      level.height[point % kLanes<R>] = static_cast<R>(row[1]);
      level.width[point % kLanes<R>] = static_cast<R>(row[2]);
    }
  }

  int64_t count() const { return count_; }
  // How many CornerLists a head fills.
  int64_t lists() const { return CeilDiv(count_, kPoints); }

  // A vector of the head's points, from `first` on. Lanes past the last point are off the map.
  DETOPS_INLINE AttentionPoint<Vec<R>> At(int64_t head, int64_t first) const {
    const int64_t at = head * count_ + first;
    const auto [x, y] =
        Deinterleave(locations_.Vector(2 * at), locations_.Vector(2 * at + kLanes<R>));
    return {levels_[first / kLanes<R>], x, y, weights_.Vector(at)};
  }

  // Lists the head's points from `first` on. Returns 0, or NaN in some lane if one of them is bad.
  DETOPS_INLINE Vec<R> List(int64_t head, int64_t first, CornerList<R>& list) const {
    Vec<R> nan_if_bad{};
    list.points = static_cast<int>(Min<int64_t>(count_ - first, kPoints));
    for (int n = 0; n < list.points; n += kLanes<R>) {
      const AttentionPoint<Vec<R>> points = At(head, first + n);
      nan_if_bad += KeepFirst<R>(points.nan_if_bad(), count_ - first - n);
#pragma GCC unroll 4
      for (int corner = 0; corner < kCorners; ++corner) {
        const int slot = corner * kPoints + n;
        const Vec<R> cell = points.IsOnMap(corner) ? points.Cell(corner) : Broadcast(cells_);
        Store(list.cells + slot, __builtin_convertvector(cell, Vec<IntLike<R>>));
        Store(list.weights + slot, points.Weight(corner));
      }
    }
    return nan_if_bad;
  }

  DETOPS_INLINE void Prefetch(int64_t head) const {
    for (int64_t n = 0; n < count_; n += kCacheLine / sizeof(R) / 2) {
      locations_.Prefetch(2 * (head * count_ + n));
      weights_.Prefetch(head * count_ + n);
    }
  }

 private:
  const int64_t count_;
  const R cells_;
  const Reader<R> locations_, weights_;
  std::vector<AttentionLevel<Vec<R>>> levels_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
