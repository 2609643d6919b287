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
  int64_t index;  // its part of the bin's number in the pooled tensor
};

// A bin. S is a Side, or extends it.
template <typename S>
struct Visit {
  const S *ys, *xs;

  DETOPS_INLINE int64_t index() const { return ys->index + xs->index; }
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

enum class Order {
  kAsListed,  // for narrow maps, where sorting a bin takes as long as reading it
  kByPlace,   // within a block, so that neighbours find their cells in the first-level cache
  kByShape,   // within a block, so that they repeat the same branches
};

// The order depends on the arguments alone, so sums made in it are repeatable.
template <typename S>
class Tour {
 public:
  // list(add) calls add(ys, xs, n) for each row of n bins, `count` bins in all, that share the side
  // `ys` and have the sides that follow each other from `xs`. It may be called twice.
  template <typename List>
  Tour(int64_t count, int64_t height, int64_t width, Order order, List list)
      : size_(count), visits_(count) {
    if (order != Order::kAsListed) {
      Sort(height, width, order, list);
      return;
    }
    Visit<S>* next = visits_.data();
    list([&](const S* ys, const S* xs, int64_t n) {
      for (const S* end = xs + n; xs < end; ++xs) *next++ = {ys, xs};
    });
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
  static constexpr int32_t kBlockBits = 3, kBlock = 1 << kBlockBits;
  static constexpr int64_t kKeysPerBlock = kBlock * kBlock, kBinsPerKey = 2;

  // A counting sort, with blocks large enough that there are fewer keys than bins.
  template <typename List>
  void Sort(int64_t height, int64_t width, Order order, List list) {
    while ((height >> shift_) * (width >> shift_) * kBinsPerKey > size_) ++shift_;
    block_rows_ = BlockOf(height) + 1;
    std::vector<int64_t> starts(block_rows_ * (BlockOf(width) + 1) * kKeysPerBlock + 1);
    const auto for_each_bin = [&](auto use) {
      list([=, shift = shift_, rows = block_rows_](const S* ys, const S* xs, int64_t n) {
        const auto key_of = [=](const Side& side, int64_t block_step, int step) {
          const int32_t place = side.begin >> shift;
          const int32_t within = order == Order::kByPlace ? place : Min(side.size, kBlock - 1);
          return (place >> kBlockBits) * block_step + (within & (kBlock - 1)) * step;
        };
        const int64_t row_key = key_of(*ys, kKeysPerBlock, kBlock);
        for (const S* end = xs + n; xs < end; ++xs) {
          use(Visit<S>{ys, xs}, row_key + key_of(*xs, rows * kKeysPerBlock, 1));
        }
      });
    };
    for_each_bin([sizes = &starts[1]](Visit<S>, int64_t key) { ++sizes[key]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for_each_bin([next = starts.data(), visits = visits_.data()](Visit<S> visit, int64_t key) {
      visits[next[key]++] = visit;
    });
  }

  static DETOPS_INLINE Range Around(Range range, const Side& side) {
    return {Min<int64_t>(range.begin, side.begin), Max<int64_t>(range.end, side.end)};
  }

  DETOPS_INLINE int64_t BlockOf(int64_t cell) const { return cell >> (shift_ + kBlockBits); }
  // Down one column of blocks after another, so that the rows in use fit in the cache.
  DETOPS_INLINE int64_t BlockOf(const Visit<S>& visit) const {
    return BlockOf(visit.xs->begin) * block_rows_ + BlockOf(visit.ys->begin);
  }

  int64_t size_, block_rows_ = 0;
  int shift_ = 0;
  Buffer<Visit<S>> visits_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
