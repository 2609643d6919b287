// Splits the bins of one map into groups, each of which is a job for one thread.
//
// Where ROIs overlap heavily, a group is the bins that start in one tile of the map, and the kernel
// may copy the cells that they read into a PackedTile. Elsewhere a group is a range of OrderBins().
// Whether a bin is pooled from such a copy does not depend on the number of threads.
#pragma once

#include "cc/common/roi_schedule/order.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Copying cells pays if each is read this often. On roi_align and max pooling at batch 8 and on the
// FPN level, 3 is within 7% of this either way, 12 is up to 13% slower and 24 up to 45%.
inline bool IsWorthPacking(double reads, int64_t cells) { return reads > 6.0 * cells; }

// These bound a PackedTile's memory, to 256 KiB for its cells and 1 MiB for its bins' terms.
constexpr int64_t kMaxPackedCells = 1024, kMaxPackedReads = 1 << 17;

template <typename S>
struct BinGroup {
  Span<BinRef<S>> bins;
  // For a tile's group, the rectangle around the cells that it reads, and how many reads it makes.
  Range ys, xs;
  int64_t reads;

  int64_t cells() const { return ys.size() * xs.size(); }
  bool should_pack() const {
    return cells() <= kMaxPackedCells && reads <= kMaxPackedReads && IsWorthPacking(reads, cells());
  }
};

template <typename S>
class BinSchedule {
 public:
  BinSchedule(const Cpu& cpu, const MapBins<S>& bins, int64_t depth)
      : by_tile_(IsWorthSorting(depth) && IsWorthPacking(bins.reads, bins.height * bins.width)) {
    if (by_tile_) {
      GroupByTile(bins);
    } else {
      ordered_ = OrderBins(bins, depth);
      bounds_ = cpu.Split(bins.size(), CostOfBin(depth));
    }
    const double cost = static_cast<double>(bins.size()) * static_cast<double>(CostOfBin(depth));
    workers_ = Min<int64_t>(cpu.SerialIfCheap(cost).threads(), size());
  }

  bool by_tile() const { return by_tile_; }
  int64_t size() const { return static_cast<int64_t>(bounds_.size()) - 1; }
  // How many threads there is work for.
  int64_t workers() const { return workers_; }

  // The index of a group that no thread has taken yet, or at least size() if none is left.
  int64_t Take() { return next_++; }

  // The group's bins may be kept in `storage`, and are then valid until its next use.
  BinGroup<S> Group(int64_t n, std::vector<BinRef<S>>& storage) const {
    if (!by_tile_) return {{&ordered_[bounds_[n]], &ordered_[bounds_[n + 1]]}, {}, {}, 0};
    storage.resize(kGroupBins + kMaxPieceSide * kMaxPieceSide);
    BinRef<S>* end = storage.data();
    Range ys = {INT32_MAX, 0}, xs = ys;
    int64_t reads = 0;
    for (int64_t piece = bounds_[n]; piece < bounds_[n + 1]; ++piece) {
      const BinGrid<S> grid = pieces_[piece];
      end = grid.CopyTo(end);
      Range wider_ys = ys, wider_xs = xs;
      const int64_t own_reads = Extend(wider_ys, grid.ys) * Extend(wider_xs, grid.xs);
      if (own_reads == 0) continue;
      ys = wider_ys;
      xs = wider_xs;
      reads += own_reads;
    }
    if (reads == 0) ys = xs = {0, 0};
    return {{storage.data(), end}, ys, xs, reads};
  }

 private:
  // A tile with more bins than this is split, so that threads can share it and a group's terms stay
  // in the second-level cache. A group may exceed it by one piece.
  static constexpr int64_t kGroupBins = 1024, kMaxPieceSide = 16;

  // Sorts pieces, not bins: a piece is the part of a ROI's grid that starts in one tile. The thread
  // that takes a group lists its bins.
  void GroupByTile(const MapBins<S> bins) {
    const TileGrid tiles(bins);
    const auto list = [bins, tiles](auto add) {
      for (int64_t n = 0; n < bins.grids; ++n) {
        const BinGrid<S> grid = bins.Grid(n);
        for (Span<S> rest_ys = grid.ys; rest_ys.size() > 0;) {
          const Span<S> ys = TakeSameTile(rest_ys, tiles, kY);
          for (Span<S> rest_xs = grid.xs; rest_xs.size() > 0;) {
            const Span<S> xs = TakeSameTile(rest_xs, tiles, kX);
            add({ys, xs}, tiles.TileKey(ys[0], kY) + tiles.TileKey(xs[0], kX));
          }
        }
      }
    };
    std::vector<int64_t> tile_ends;
    std::tie(pieces_, tile_ends) = CountingSort<BinGrid<S>>(tiles.tiles(), list);
    for (int64_t end : tile_ends) AddGroups({bounds_.back(), end});
  }

  // Removes and returns the first of `spans`, with those after it that start in the same tile.
  static DETOPS_INLINE Span<S> TakeSameTile(Span<S>& spans, TileGrid tiles, Axis axis) {
    const S *first = spans.first, *limit = first + Min(spans.size(), kMaxPieceSide);
    const int64_t key = tiles.TileKey(*first, axis);
    ++spans.first;
    while (spans.first < limit && tiles.TileKey(*spans.first, axis) == key) ++spans.first;
    return {first, spans.first};
  }

  // Splits one tile's pieces into groups of about equal size.
  void AddGroups(Range pieces) {
    int64_t total = 0, bins = 0;
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) total += pieces_[piece].size();
    if (total == 0) return;
    const int64_t share = CeilDiv(total, CeilDiv(total, kGroupBins));
    for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      bins += pieces_[piece].size();
      if (bins < share && piece + 1 < pieces.end) continue;
      bounds_.push_back(piece + 1);
      bins = 0;
    }
  }

  // Makes `range` cover the spans, and returns their total size.
  static DETOPS_INLINE int64_t Extend(Range& range, Span<S> spans) {
    int64_t total = 0;
    for (const AxisSpan& span : spans) {
      if (span.size == 0) continue;
      range = {Min<int64_t>(range.begin, span.begin), Max<int64_t>(range.end, span.end)};
      total += span.size;
    }
    return total;
  }

  const bool by_tile_;
  Buffer<BinGrid<S>> pieces_{0};       // if by_tile_
  Buffer<BinRef<S>> ordered_{0};       // otherwise
  std::vector<int64_t> bounds_ = {0};  // of the groups, in whichever of those is used
  int64_t workers_;
  std::atomic<int64_t> next_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
