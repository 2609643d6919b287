// The bins that read one map, as the CPU lists them.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// What a bin reads along one axis: `size` of the cells from `begin` up to `end`.
struct Side {
  int32_t begin, end, size;
  int64_t index;  // its part of the bin's number in the pooled tensor
};

// A bin. S is a Side, or extends it.
template <typename S>
struct Visit {
  const S *ys, *xs;

  DETOPS_INLINE int64_t index() const { return ys->index + xs->index; }
  DETOPS_INLINE int64_t reads() const { return int64_t{ys->size} * xs->size; }
};

// Sides that follow each other.
template <typename S>
struct Sides {
  const S *first, *last;

  DETOPS_INLINE const S* begin() const { return first; }
  DETOPS_INLINE const S* end() const { return last; }
  DETOPS_INLINE int64_t size() const { return last - first; }
};

// A bin for each pair of sides: a whole ROI, a part of one, or a bin with sides of its own.
template <typename S>
struct Grid {
  Sides<S> ys, xs;

  DETOPS_INLINE int64_t bins() const { return ys.size() * xs.size(); }

  // Returns the end of what it wrote.
  DETOPS_INLINE Visit<S>* List(Visit<S>* next) const {
    for (const S& y : ys) {
      for (const S& x : xs) *next++ = {&y, &x};
    }
    return next;
  }
};

// `count` grids of one shape, on a map of `height` by `width` cells.
template <typename S>
struct Grids {
  const S* sides;  // for each grid, those of its rows and then those of its columns
  int64_t count, rows, cols, height, width;

  int64_t bins() const { return count * rows * cols; }

  DETOPS_INLINE Grid<S> operator[](int64_t n) const {
    const S* first = sides + n * (rows + cols);
    return {{first, first + rows}, {first + rows, first + rows + cols}};
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
