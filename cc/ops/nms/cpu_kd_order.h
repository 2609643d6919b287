// Puts upright boxes in the order of a k-d tree's leaves: by label, and then as points of four
// coordinates, which parts large boxes from small ones as well as left from right. Cuts are by
// rank, so outliers cannot crowd the other boxes into one cell, as they would in a grid.
#pragma once

#include "cc/common/boxes/cpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class KdOrder {
 public:
  // Indices are below `boxes`.
  explicit KdOrder(int64_t boxes) : boxes_(boxes) {}

  void Add(int32_t index, int32_t label, const Box<float>& box) {
    boxes_[index] = box;
    entries_.push_back(Entry{label} * (Entry{1} << 64) + index);
  }

  // The indices that were added.
  std::vector<int32_t> Sorted() {
    Split(entries_.data(), static_cast<int64_t>(entries_.size()));
    return {entries_.begin(), entries_.end()};
  }

 private:
  // The label, the coordinate that is being cut, and the index: 32 bits each.
  using Entry = __int128;
  using Coordinate = float Box<float>::*;
  static constexpr Coordinate kCoordinates[] = {&Box<float>::x1, &Box<float>::y1, &Box<float>::x2,
                                                &Box<float>::y2};

  const Box<float>& BoxOf(Entry entry) const { return boxes_[static_cast<int32_t>(entry)]; }

  // Spreads count in the boxes' own widths and heights, since that is how they lower an IoU.
  Coordinate WidestSpread(const Entry* entries, int64_t count) const {
    Box<float> least = BoxOf(entries[0]), most = least;
    double widths = 0, heights = 0;
    for (int64_t n = 0; n < count; ++n) {
      const Box<float>& box = BoxOf(entries[n]);
      for (Coordinate c : kCoordinates) {
        least.*c = Min(box.*c, least.*c);
        most.*c = Max(box.*c, most.*c);
      }
      widths += box.x2 - box.x1;
      heights += box.y2 - box.y1;
    }
    const double spreads[] = {(most.x1 - least.x1) / widths, (most.y1 - least.y1) / heights,
                              (most.x2 - least.x2) / widths, (most.y2 - least.y2) / heights};
    return kCoordinates[std::max_element(spreads, spreads + 4) - spreads];
  }

  // The first part's size is a power of two, so that each node of the hierarchy is one cell.
  void Split(Entry* entries, int64_t count) {
    if (count <= kBoxLanes) return;
    const Coordinate coordinate = WidestSpread(entries, count);
    for (int64_t n = 0; n < count; ++n) {
      const auto bits = BitCast<uint32_t>(BoxOf(entries[n]).*coordinate);
      const uint32_t ascending = bits >> 31 ? ~bits : bits | 1u << 31;
      entries[n] = (entries[n] & ~(Entry{UINT32_MAX} << 32)) | Entry{ascending} << 32;
    }
    int64_t first = kBoxLanes;
    while (2 * first < count) first *= 2;
    std::nth_element(entries, entries + first, entries + count);
    Split(entries, first);
    Split(entries + first, count - first);
  }

  const Buffer<Box<float>> boxes_;  // by index
  std::vector<Entry> entries_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
