// The order in which the CPU visits the bins of one image.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Cell {
  int64_t y, x;
};

// Overlapping ROIs read the same cells. Taken ROI by ROI, a wide map streams through the cache once
// for each; taken by where they start, bins find their cells there already. The order depends on
// the shapes and the ROIs alone, so sums made in it are repeatable; `bins` may be a selection from
// `all` of them.
template <typename Bin, typename FirstCell>
void SortByPlace(std::vector<Bin>& bins, int64_t all, int64_t height, int64_t width,
                 int64_t channels, FirstCell first_cell) {
  constexpr int64_t kLeastChannels = 64, kLeastElements = 1 << 16;
  if (channels < kLeastChannels || height * width * channels < kLeastElements) return;

  // A counting sort, on a grid coarse enough to have no more places than there are bins. It runs
  // down one column of tiles after another, so that the rows in use fit in the cache.
  constexpr int64_t kTile = 8;
  int shift = 0;
  while ((height >> shift) * (width >> shift) > all) ++shift;
  const int64_t rows = (height >> shift) + 1;
  std::vector<int64_t> places(bins.size()), starts(rows * RoundUp((width >> shift) + 1, kTile) + 1);
  for (size_t n = 0; n < bins.size(); ++n) {
    const Cell cell = first_cell(bins[n]);
    const int64_t y = cell.y >> shift, x = cell.x >> shift;
    places[n] = (x / kTile * rows + y) * kTile + x % kTile;
    ++starts[places[n] + 1];
  }
  for (size_t place = 1; place < starts.size(); ++place) starts[place] += starts[place - 1];
  std::vector<Bin> sorted(bins.size());
  for (size_t n = 0; n < bins.size(); ++n) sorted[starts[places[n]]++] = bins[n];
  bins = std::move(sorted);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
