// A sparse table for range maxima along x, over a packed tile (common/roi_schedule/packed_tile.h).
//
// Level 0 is the tile's cells. Entry n of level k is the maximum of the 2^k cells from n on, so
// most rows of a window take one or two reads. The levels follow each other in memory.
#pragma once

#include "cc/common/roi_schedule/packed_tile.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Two entries of the last level cover a row of 8 cells, and few windows are wider.
constexpr int kTableLevels = 3;
constexpr int64_t kMaxTableVectors = kTableLevels * kMaxPackedVectors;

// Gives each bin, as its terms, the entries that cover its window. They are in row-major order and
// never span rows, so the first entry that holds a maximum also holds the first cell that does.
template <typename T>
void ListTableEntries(const BinGroup<AxisSpan> group, PackedTile<T, int32_t>& tile) {
  int32_t* next = tile.Reset(group);
  for (int64_t n = 0; n < group.bins.size(); ++n) {
    const AxisSpan ys = *group.bins[n].ys, xs = *group.bins[n].xs;
    const int level = (xs.size >= 2) + (xs.size >= 4), length = 1 << level;
    const int32_t* first = next;
    for (int32_t y = ys.begin; y < ys.end && xs.size > 0; ++y) {
      const auto row = static_cast<int32_t>(level * group.cells() + PackedCell(group, y, 0));
      for (int32_t x = xs.begin; x < xs.end - length; x += length) *next++ = row + x;
      *next++ = row + xs.end - length;  // may overlap the one before
    }
    tile.SetBin(n, group.bins[n].index(), {first, next});
  }
}

// How a level derives from the one below, in vectors: for each `at` in `first_halves`, the entry at
// `at + to_parent` covers those at `at` and `at + to_second_half`. That includes entries that run
// past the end of a row, which no window lists.
struct TableLevel {
  DETOPS_INLINE TableLevel(int level, int64_t cells, int vectors_per_cell)
      : to_parent(cells * vectors_per_cell),
        to_second_half(int64_t{vectors_per_cell} << (level - 1)),
        first_halves{(level - 1) * to_parent,
                     level * to_parent - (2 * to_second_half - vectors_per_cell)} {}

  int64_t to_parent, to_second_half;
  Range first_halves;
};

// Fills the levels above 0.
template <int kVectors, typename V>
DETOPS_INLINE void BuildTable(V* table, int64_t cells) {
  for (int k = 1; k < kTableLevels; ++k) {
    const TableLevel level(k, cells, kVectors);
    for (int64_t at = level.first_halves.begin; at < level.first_halves.end; ++at) {
      table[at + level.to_parent] = Max(table[at + level.to_second_half], table[at]);
    }
  }
}

// There must be at least one entry. Entries lie kStride vectors apart.
template <typename E, int kVectors, int kStride>
DETOPS_INLINE VecArray<E, kVectors> MaximumOfEntries(const Vec<E>* table, Span<int32_t> entries) {
  VecArray<E, kVectors> best;
  for (int v = 0; v < kVectors; ++v) best[v] = table[int64_t{entries[0]} * kStride + v];
  for (const int32_t* entry = entries.first + 1; entry < entries.last; ++entry) {
    const Vec<E>* values = table + int64_t{*entry} * kStride;
    for (int v = 0; v < kVectors; ++v) best[v] = Max(values[v], best[v]);
  }
  return best;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
