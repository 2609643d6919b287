// The bins of one map, one by one, in a good order for reading the map where it lies.
#pragma once

#include "cc/roi/cpu_blocks.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// For a narrower map, sorting a bin takes as long as reading it.
DETOPS_INLINE bool IsWide(int64_t depth) { return depth >= 64; }

// On a wide map it goes by place, so that neighbours find their cells in the first-level cache.
// The order depends on the arguments alone, so sums made in it are repeatable.
template <typename S>
class Tour {
 public:
  Tour(const Grids<S>& grids, int64_t depth)
      : size_(grids.bins()), visits_(IsWide(depth) ? ByPlace(grids) : AsListed(grids)) {}

  int64_t size() const { return size_; }
  const Visit<S>& operator[](int64_t n) const { return visits_[n]; }

 private:
  static Buffer<Visit<S>> AsListed(const Grids<S> grids) {
    Buffer<Visit<S>> visits(grids.bins());
    Visit<S>* next = visits.data();
    for (int64_t n = 0; n < grids.count; ++n) next = grids[n].List(next);
    return visits;
  }

  static Buffer<Visit<S>> ByPlace(const Grids<S>& grids) {
    const Blocks blocks(grids);
    const auto list = [grids, blocks](auto add) {
      for (int64_t n = 0; n < grids.count; ++n) {
        const Grid<S> grid = grids[n];
        for (const S& y : grid.ys) {
          const int64_t row = blocks.PlacePart(y, kY);
          for (const S& x : grid.xs) add({&y, &x}, row + blocks.PlacePart(x, kX));
        }
      }
    };
    return SortByKey<Visit<S>>(blocks.count() * Blocks::kPlaces, list).first;
  }

  int64_t size_;
  Buffer<Visit<S>> visits_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
