// Puts the bins of overlapping ROIs in map order. Taken ROI by ROI, a map with many channels would
// pass through the cache once for each ROI. In map order, neighbours find their cells still there.
//
// The order depends only on the op's arguments, so gradients summed in it are repeatable.
#pragma once

#include "cc/common/roi_schedule/bins.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Sorting a bin costs about as much as reading 64 channels of its cells.
inline bool IsWorthSorting(int64_t depth) { return depth >= 64; }

// Calls task(inner, rois) for the ROIs of one map. Bins that are to be sorted all go to one call.
// Others need no schedule, so a thread takes a range of ROIs through every step without waiting.
template <typename Task>
void ShareOutRois(const Cpu& cpu, Span<int64_t> rois, int64_t bins_per_roi, int64_t depth,
                  Task task) {
  if (IsWorthSorting(depth)) return task(cpu, rois);
  cpu.ForRanges(rois.size(), bins_per_roi * CostOfBin(depth), [&](int64_t begin, int64_t end) {
    task(cpu.Serial(), Span<int64_t>{&rois[begin], rois.begin() + end});
  });
}

// The sort keys. A map is cut into tiles of 8 x 8 squares. A square is one cell or, where bins are
// sparse, large enough for two bins on average. Tiles are numbered down one column after another,
// so that the rows in use fit in the cache. A bin belongs where its first cell lies.
class TileGrid {
 public:
  template <typename S>
  explicit TileGrid(const MapBins<S>& bins) {
    while (((bins.height >> shift_) + 1) * ((bins.width >> shift_) + 1) > bins.size() / 2 + 1) {
      ++shift_;
    }
    rows_ = (bins.height >> shift_) / kSide + 1;
    cols_ = (bins.width >> shift_) / kSide + 1;
  }

  int64_t tiles() const { return rows_ * cols_; }
  int64_t squares() const { return tiles() * kSide * kSide; }

  // A bin's tile, or its square, is the sum of these keys of its two spans.
  DETOPS_INLINE int64_t TileKey(const AxisSpan& span, Axis axis) const {
    return (span.begin >> shift_ >> kSideBits) * (axis == kY ? 1 : rows_);
  }
  DETOPS_INLINE int64_t SquareKey(const AxisSpan& span, Axis axis) const {
    const int64_t within = (span.begin >> shift_) & (kSide - 1);
    return TileKey(span, axis) * kSide * kSide + within * (axis == kY ? kSide : 1);
  }

 private:
  static constexpr int64_t kSideBits = 3, kSide = 1 << kSideBits;

  int shift_ = 0;  // A square is 2^shift cells wide.
  int64_t rows_, cols_;
};

// A stable counting sort. list(add) is called twice, and calls add(item, key) for each item, with
// keys below `keys`. Returns the items, and where each key's items end.
template <typename Item, typename List>
std::pair<Buffer<Item>, std::vector<int64_t>> CountingSort(int64_t keys, List list) {
  std::vector<int64_t> starts(keys + 1);
  list([sizes = &starts[1]](const Item&, int64_t key) { ++sizes[key]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Buffer<Item> sorted(starts.back());
  starts.pop_back();
  list([next = starts.data(), items = sorted.data()](const Item& item, int64_t key) {
    items[next[key]++] = item;
  });
  return {std::move(sorted), std::move(starts)};
}

// Returns bins.size() bins: sorted by square if that is worth it, and else ROI by ROI.
template <typename S>
Buffer<BinRef<S>> OrderBins(const MapBins<S> bins, int64_t depth) {
  if (!IsWorthSorting(depth)) {
    Buffer<BinRef<S>> listed(bins.size());
    BinRef<S>* next = listed.data();
    for (int64_t n = 0; n < bins.grids; ++n) next = bins.Grid(n).CopyTo(next);
    return listed;
  }
  RecordUse(FastPath::kSortedBins);
  const TileGrid tiles(bins);
  const auto list = [bins, tiles](auto add) {
    for (int64_t n = 0; n < bins.grids; ++n) {
      const BinGrid<S> grid = bins.Grid(n);
      for (const S& y : grid.ys) {
        const int64_t key = tiles.SquareKey(y, kY);
        for (const S& x : grid.xs) add({&y, &x}, key + tiles.SquareKey(x, kX));
      }
    }
  };
  return CountingSort<BinRef<S>>(tiles.squares(), list).first;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
