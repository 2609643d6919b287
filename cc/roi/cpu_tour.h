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

// Bins that start in one block, and the rectangle around what they read.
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
      : size_(count), order_(order), visits_(count) {
    if (order != Order::kAsListed) {
      Sort(height, width, list);
      return;
    }
    Visit<S>* next = visits_.data();
    list([&](const S* ys, const S* xs, int64_t n) {
      for (const S* end = xs + n; xs < end; ++xs) *next++ = {ys, xs};
    });
  }

  int64_t size() const { return size_; }
  const Visit<S>& operator[](int64_t n) const { return visits_[n]; }

  Order order() const { return order_; }

  // None if the bins are as listed.
  int64_t clusters() const { return static_cast<int64_t>(cluster_starts_.size()) - 1; }

  Cluster<S> ClusterAt(int64_t n) const {
    Cluster<S> cluster = {&visits_[cluster_starts_[n]],
                          &visits_[cluster_starts_[n + 1]],
                          {INT32_MAX, 0},
                          {INT32_MAX, 0},
                          0};
    for (const Visit<S>& visit : cluster) {
      if (visit.reads() == 0) continue;
      cluster.ys = Around(cluster.ys, *visit.ys);
      cluster.xs = Around(cluster.xs, *visit.xs);
      cluster.reads += visit.reads();
    }
    if (cluster.reads == 0) cluster.ys = cluster.xs = {0, 0};
    return cluster;
  }

 private:
  static constexpr int32_t kBlockBits = 3, kBlock = 1 << kBlockBits;
  static constexpr int64_t kKeysPerBlock = kBlock * kBlock, kMostClusterBins = 1024;

  // A counting sort. Its key runs down one column of blocks after another, so that the rows in use
  // fit in the cache. Where there are few bins, a place is a square of 2^shift cells a side.
  template <typename List>
  void Sort(int64_t height, int64_t width, List list) {
    int shift = 0;
    while (((height >> shift) + 1) * ((width >> shift) + 1) > size_ / 2 + 1) ++shift;
    const int64_t rows = (height >> shift) / kBlock + 1, cols = (width >> shift) / kBlock + 1;
    std::vector<int64_t> starts(rows * cols * kKeysPerBlock + 1);
    const auto for_each_bin = [&](auto use) {
      list([=, order = order_](const S* ys, const S* xs, int64_t n) {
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
    for (int64_t block = 0; block < rows * cols; ++block) {
      AddClusters({starts[block * kKeysPerBlock], starts[(block + 1) * kKeysPerBlock]});
    }
    for_each_bin([next = starts.data(), visits = visits_.data()](Visit<S> visit, int64_t key) {
      visits[next[key]++] = visit;
    });
  }

  static DETOPS_INLINE Range Around(Range range, const Side& side) {
    return {Min<int64_t>(range.begin, side.begin), Max<int64_t>(range.end, side.end)};
  }

  void AddClusters(Range block) {
    const int64_t count = CeilDiv(block.size(), kMostClusterBins);
    for (int64_t n = count - 1; n >= 0; --n) {
      cluster_starts_.push_back(block.end - block.size() / count * n);
    }
  }

  int64_t size_;
  Order order_;
  Buffer<Visit<S>> visits_;
  std::vector<int64_t> cluster_starts_ = {0};
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
