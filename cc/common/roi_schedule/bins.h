// How the CPU's ROI kernels list their work: ROIs by image, and bins by the cells that they read.
#pragma once

#include "cc/common/rois/rois.h"
#include "cc/core/by_image.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// For Cpu::ForRanges. A usual bin reads about 8 cells, in whole vectors.
inline int64_t CostOfBin(int64_t depth) { return 8 * RoundUp(depth, 8); }

// The ROIs of a call, checked and listed by image.
class RoisByImage {
 public:
  // `map` is [batch, height, width, channels]. Each ROI has `bins` bins of `depth` channels.
  RoisByImage(const Rois& rois, const Dims<4>& map, int64_t bins, int64_t depth)
      : rois_of_(map[0], rois.count(),
                 [&](int64_t roi) { return map[1] * map[2] > 0 ? rois.Image(roi) : -1; }),
        roi_size_(bins * depth),
        cost_per_image_(map[1] * map[2] * map[3] +
                        CeilDiv(rois.count(), Max<int64_t>(map[0], 1)) * bins * CostOfBin(depth)) {
    rois.Check();
  }

  Span<int64_t> operator[](int64_t image) const { return SpanOf(rois_of_[image]); }
  int64_t cost_per_image() const { return cost_per_image_; }

  // Zeroes the results of the ROIs that read nothing: padding, and all on a map without cells.
  template <typename T>
  void ZeroPadding(T* pooled) const {
    for (int64_t roi : rois_of_[-1]) std::fill_n(pooled + roi * roi_size_, roi_size_, T{});
  }

 private:
  const ItemsByImage rois_of_;
  const int64_t roi_size_, cost_per_image_;
};

// The rows, or the columns, that a bin reads: `size` of those from `begin` up to `end`. All bins in
// one row of a ROI's grid share a span along y, and all in one column share a span along x.
struct AxisSpan {
  int32_t begin, end, size;
  int64_t index;  // A bin's index in the pooled tensor is the sum of its two spans' indices.
};

// Below, S is AxisSpan or a struct that extends it.
template <typename S>
struct BinRef {
  const S *ys, *xs;

  DETOPS_INLINE int64_t index() const { return ys->index + xs->index; }
  DETOPS_INLINE int64_t reads() const { return int64_t{ys->size} * xs->size; }
};

// A bin for each pair of spans: a ROI's bins, or a rectangular part of them.
template <typename S>
struct BinGrid {
  Span<S> ys, xs;

  DETOPS_INLINE int64_t size() const { return ys.size() * xs.size(); }

  // Returns the end of what it wrote.
  DETOPS_INLINE BinRef<S>* CopyTo(BinRef<S>* next) const {
    for (const S& y : ys) {
      for (const S& x : xs) *next++ = {&y, &x};
    }
    return next;
  }
};

// All bins that read one map of `height` by `width` cells: `grids` grids of `rows` by `cols`.
template <typename S>
struct MapBins {
  const S* spans;  // for each grid, those of its rows and then those of its columns
  int64_t grids, rows, cols, height, width;
  double reads;  // about how many cells the bins read in all

  int64_t size() const { return grids * rows * cols; }

  DETOPS_INLINE BinGrid<S> Grid(int64_t n) const {
    const S* first = spans + n * (rows + cols);
    return {{first, first + rows}, {first + rows, first + rows + cols}};
  }
  MapBins Only(int64_t n) const {
    return {spans + n * (rows + cols), 1, rows, cols, height, width, reads / grids};
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
