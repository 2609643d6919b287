// The order in which the CPU visits the bins of one map.
//
// Overlapping ROIs read the same cells. Taken ROI by ROI, a wide map streams through the cache once
// for each. So bins are taken by the block of the map in which they start.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// What a bin reads along one axis: `size` of the cells from `begin` up to `end`.
struct Side {
  int32_t begin, end, size;
};

// S is a Side, or extends it.
template <typename S>
struct Visit {
  int64_t index;  // of the bin in the pooled tensor
  const S *ys, *xs;

  DETOPS_INLINE int64_t reads() const { return int64_t{ys->size} * xs->size; }
};

// The bins that start in one block, and the rectangle around what they read.
template <typename S>
struct Cluster {
  const Visit<S>*first, *last;
  Range ys, xs;
  int64_t reads;

  const Visit<S>* begin() const { return first; }
  const Visit<S>* end() const { return last; }
  int64_t cells() const { return ys.size() * xs.size(); }
};

// Within a block. Neighbours find their cells in the first-level cache; bins of one shape repeat
// the same branches, which matters more where the cells are small.
enum class Order { kByPlace, kByShape };

// The order depends on the arguments alone, so sums made in it are repeatable.
template <typename S>
class Tour {
 public:
  // list(add) calls add(visit) for each of the `count` bins. It is called twice.
  template <typename List>
  Tour(int64_t count, int64_t height, int64_t width, Order order, List list)
      : size_(count), visits_(count) {
    // A counting sort, with blocks large enough that there are fewer keys than bins.
    while ((height >> shift_) * (width >> shift_) * kBinsPerKey > count) ++shift_;
    block_rows_ = BlockOf(height) + 1;
    const auto key_of = [this, order](const Visit<S>& visit) {
      const auto digit = [&](const Side& side) {
        return order == Order::kByPlace ? side.begin >> shift_ & (kBlock - 1)
                                        : Min(side.size, kBlock - 1);
      };
      return (BlockOf(visit) * kBlock + digit(*visit.ys)) * kBlock + digit(*visit.xs);
    };
    std::vector<int64_t> starts(block_rows_ * (BlockOf(width) + 1) * kBlock * kBlock + 1);
    list([&](const Visit<S>& visit) { ++starts[key_of(visit) + 1]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    list([&](const Visit<S>& visit) { visits_[starts[key_of(visit)]++] = visit; });
  }

  int64_t size() const { return size_; }
  const Visit<S>& operator[](int64_t n) const { return visits_[n]; }

  // Calls use(cluster) for the visits in `range`.
  template <typename Use>
  void ForEachCluster(Range range, Use use) const {
    const Visit<S>*visit = visits_.data() + range.begin, *end = visits_.data() + range.end;
    while (visit < end) {
      Cluster<S> cluster = {visit, visit, {INT32_MAX, 0}, {INT32_MAX, 0}, 0};
      for (const int64_t block = BlockOf(*visit); visit < end && BlockOf(*visit) == block;
           ++visit) {
        if (visit->reads() == 0) continue;
        cluster.ys = Around(cluster.ys, *visit->ys);
        cluster.xs = Around(cluster.xs, *visit->xs);
        cluster.reads += visit->reads();
      }
      cluster.last = visit;
      if (cluster.reads == 0) cluster.ys = cluster.xs = {0, 0};
      use(cluster);
    }
  }

 private:
  static constexpr int32_t kBlockBits = 3, kBlock = 1 << kBlockBits, kBinsPerKey = 2;

  static DETOPS_INLINE Range Around(Range range, const Side& side) {
    return {Min<int64_t>(range.begin, side.begin), Max<int64_t>(range.end, side.end)};
  }

  DETOPS_INLINE int64_t BlockOf(int64_t cell) const { return cell >> (shift_ + kBlockBits); }
  // Down one column of blocks after another, so that the rows in use fit in the cache.
  DETOPS_INLINE int64_t BlockOf(const Visit<S>& visit) const {
    return BlockOf(visit.xs->begin) * block_rows_ + BlockOf(visit.ys->begin);
  }

  int64_t size_, block_rows_;
  int shift_ = 0;
  Buffer<Visit<S>> visits_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
