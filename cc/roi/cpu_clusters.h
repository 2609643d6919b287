// The bins of one map, in clusters that start in one block. What is sorted is the part of a ROI in
// each block; its bins are listed only later, by the thread that will read them.
#pragma once

#include "cc/roi/cpu_blocks.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Bins, and the rectangle around what they read.
template <typename S>
struct Cluster {
  const Visit<S>*first, *last;
  Range ys, xs;
  int64_t reads;

  const Visit<S>* begin() const { return first; }
  const Visit<S>* end() const { return last; }
  int64_t cells() const { return ys.size() * xs.size(); }
};

// Clusters depend on the arguments alone, so sums made in their order are repeatable.
template <typename S>
class Clusters {
  // A piece has at most kMostSides each way. A cluster ends with the piece that brings it to its
  // share of the block, which is at most kFullBins.
  static constexpr int64_t kFullBins = 1024, kMostSides = 16;

 public:
  static constexpr int64_t kMostBins = kFullBins + kMostSides * kMostSides;

  explicit Clusters(const Grids<S>& grids) {
    const Blocks blocks(grids);
    const auto list = [grids, blocks](auto add) {
      for (int64_t n = 0; n < grids.count; ++n) {
        ForEachPiece(blocks, grids[n].ys, kY, [&](Sides<S> ys, int64_t row) {
          ForEachPiece(blocks, grids[n].xs, kX,
                       [&](Sides<S> xs, int64_t col) { add({ys, xs}, row + col); });
        });
      }
    };
    std::vector<int64_t> block_ends;
    std::tie(pieces_, block_ends) = SortByKey<Grid<S>>(blocks.count(), list);
    for (int64_t end : block_ends) AddClusters({starts_.back(), end});
  }

  int64_t size() const { return static_cast<int64_t>(starts_.size()) - 1; }

  // `room` is for kMostBins.
  Cluster<S> At(int64_t n, Visit<S>* room) const {
    Cluster<S> cluster = {room, room, {INT32_MAX, 0}, {INT32_MAX, 0}, 0};
    for (int64_t piece = starts_[n]; piece < starts_[n + 1]; ++piece) {
      const Grid<S> grid = pieces_[piece];
      cluster.last = room = grid.List(room);
      Range ys = cluster.ys, xs = cluster.xs;
      const int64_t reads = Extend(ys, grid.ys) * Extend(xs, grid.xs);
      if (reads > 0) cluster = {cluster.first, cluster.last, ys, xs, cluster.reads + reads};
    }
    if (cluster.reads == 0) cluster.ys = cluster.xs = {0, 0};
    return cluster;
  }

 private:
  // Calls use(sides that start in one block, their part of its number).
  template <typename Use>
  static DETOPS_INLINE void ForEachPiece(Blocks blocks, Sides<S> sides, Axis axis, Use use) {
    for (const S *first = sides.first, *last; first < sides.last; first = last) {
      const int64_t part = blocks.BlockPart(*first, axis);
      const S* limit = first + Min<int64_t>(sides.last - first, kMostSides);
      for (last = first + 1; last < limit && blocks.BlockPart(*last, axis) == part;) ++last;
      use({first, last}, part);
    }
  }

  // Makes `range` hold what the sides read, and returns their total size.
  static DETOPS_INLINE int64_t Extend(Range& range, Sides<S> sides) {
    int64_t total = 0;
    for (const Side& side : sides) {
      if (side.size == 0) continue;
      range = {Min<int64_t>(range.begin, side.begin), Max<int64_t>(range.end, side.end)};
      total += side.size;
    }
    return total;
  }

  // Cuts one block's pieces into clusters of like size.
  void AddClusters(Range block) {
    int64_t total = 0, bins = 0;
    for (int64_t piece = block.begin; piece < block.end; ++piece) total += pieces_[piece].bins();
    if (total == 0) return;
    const int64_t share = CeilDiv(total, CeilDiv(total, kFullBins));
    for (int64_t piece = block.begin; piece < block.end; ++piece) {
      bins += pieces_[piece].bins();
      if (bins < share && piece + 1 < block.end) continue;
      starts_.push_back(piece + 1);
      bins = 0;
    }
  }

  Buffer<Grid<S>> pieces_{0};
  std::vector<int64_t> starts_ = {0};  // of each cluster, in `pieces_`
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
