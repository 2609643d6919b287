// Overlapping ROIs read the same cells. Taken ROI by ROI, a wide map streams through the cache once
// for each. So bins are sorted by the block of the map in which they start.
#pragma once

#include "cc/roi/cpu_grids.h"
#include "cc/roi/rois.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A block is 8 x 8 places. A place is a cell or, where there are few bins, a larger square. Blocks
// are numbered down one column after another, so that the rows in use fit in the cache.
class Blocks {
 public:
  static constexpr int64_t kSideBits = 3, kSide = 1 << kSideBits, kPlaces = kSide * kSide;

  template <typename S>
  explicit Blocks(const Grids<S>& grids) {
    const auto last_place = [&](int64_t cells) { return cells >> shift_; };
    while ((last_place(grids.height) + 1) * (last_place(grids.width) + 1) > grids.bins() / 2 + 1) {
      ++shift_;
    }
    rows_ = last_place(grids.height) / kSide + 1;
    cols_ = last_place(grids.width) / kSide + 1;
  }

  int64_t count() const { return rows_ * cols_; }

  // The numbers of a bin's block and of its place are each the sum of its two sides' parts.
  DETOPS_INLINE int64_t BlockPart(const Side& side, Axis axis) const {
    return (side.begin >> shift_ >> kSideBits) * (axis == kY ? 1 : rows_);
  }
  DETOPS_INLINE int64_t PlacePart(const Side& side, Axis axis) const {
    const int64_t within = (side.begin >> shift_) & (kSide - 1);
    return BlockPart(side, axis) * kPlaces + within * (axis == kY ? kSide : 1);
  }

 private:
  int shift_ = 0;
  int64_t rows_, cols_;
};

// A stable counting sort. list(add) is called twice, and calls add(item, key) for each item, with
// keys below `keys`. Returns the items, and where each key's items end.
template <typename Item, typename List>
std::pair<Buffer<Item>, std::vector<int64_t>> SortByKey(int64_t keys, List list) {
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

}  // namespace DETOPS_BACKEND
}  // namespace detops
