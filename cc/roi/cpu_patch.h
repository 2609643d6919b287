// Where bins crowd on a wide map, a cluster works on a patch: a copy of its rectangle, one strip of
// channels at a time. A patch stays in the nearest caches, its type is already converted, and each
// bin is a flat list of its cells that serves for all strips.
#pragma once

#include "cc/roi/cpu_tour.h"
#include "cc/simd/rows.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int64_t kMaxPatchCells = 1024, kPatchVectors = kMaxPatchCells * kMaxStripVectors;
constexpr int64_t kMaxPatchReads = 1 << 17;

// Whether a map, or a part of one, is read often enough to be worth copying.
DETOPS_INLINE bool IsCrowded(double reads, int64_t cells) { return reads > 6.0 * cells; }

DETOPS_INLINE Order OrderWithoutPatches(int64_t depth) {
  return depth >= 64 ? Order::kByPlace : Order::kAsListed;
}

// kByShape stands for patches.
DETOPS_INLINE Order BestOrder(int64_t depth, double reads, int64_t cells) {
  const Order order = OrderWithoutPatches(depth);
  return order == Order::kByPlace && IsCrowded(reads, cells) ? Order::kByShape : order;
}

// Shares the tour among workers, which make() returns. Each bin goes to FromPatch(cluster) or to
// FromMap(first visit, end); which of them does not depend on the threads.
template <typename S, typename Make>
void Walk(const Cpu& cpu, const Tour<S>& tour, int64_t cost_per_bin, Make make) {
  if (tour.order() != Order::kByShape) {
    return cpu.ForRanges(tour.size(), cost_per_bin, [&](int64_t begin, int64_t end) {
      make().FromMap(&tour[begin], &tour[end]);
    });
  }
  const int64_t cost = cost_per_bin * CeilDiv(tour.size(), tour.clusters());
  cpu.ForRanges(tour.clusters(), cost, [&](int64_t begin, int64_t end) {
    auto worker = make();
    for (int64_t n = begin; n < end; ++n) {
      const Cluster<S> cluster = tour.ClusterAt(n);
      if (cluster.cells() <= kMaxPatchCells && cluster.reads <= kMaxPatchReads &&
          IsCrowded(cluster.reads, cluster.cells())) {
        worker.FromPatch(cluster);
      } else {
        worker.FromMap(cluster.first, cluster.last);
      }
    }
  });
}

template <typename S>
DETOPS_INLINE int32_t PatchCell(const Cluster<S>& cluster, int64_t y, int64_t x) {
  return static_cast<int32_t>((y - cluster.ys.begin) * cluster.xs.size() + x - cluster.xs.begin);
}

template <typename Term>
struct FlatBin {
  int64_t row;  // where its channels start in the pooled tensor
  const Term *first, *last;
};

// Where a cluster's cells lie in the map, and its bins as terms that name those cells.
template <typename T, typename Term>
class Patch {
 public:
  Patch(const Reader<T>& map, Plane plane, int64_t depth)
      : map_(map), plane_(plane), depth_(depth) {}

  // list(visit, terms) writes no more terms than the visit has reads, and returns their end.
  template <typename S, typename List>
  void Assign(const Cluster<S>& cluster, List list) {
    cells_.clear();
    for (int64_t y = cluster.ys.begin; y < cluster.ys.end; ++y) {
      for (int64_t x = cluster.xs.begin; x < cluster.xs.end; ++x) cells_.push_back(plane_.At(y, x));
    }
    if (cluster.reads > room_) terms_ = Buffer<Term>(room_ = cluster.reads);
    bins_.resize(cluster.last - cluster.first);
    FlatBin<Term>* bin = bins_.data();
    Term* first = terms_.data();
    for (const Visit<S>& visit : cluster) {
      Term* last = list(visit, first);
      *bin++ = {visit.index() * depth_, first, last};
      first = last;
    }
  }

  // Writes convert(vector) for each cell's strip to `target`.
  template <int kVectors, typename V, typename Convert>
  DETOPS_INLINE void Copy(Channels<kVectors> strip, V* target, Convert convert) const {
    for (int64_t cell : cells_) {
      const auto values = map_.Read(cell, strip);
      for (int v = 0; v < kVectors; ++v) *target++ = convert(values[v]);
    }
  }

  // Calls use(bin, a bin that comes a little later). Meanwhile it fetches the next strip.
  template <int kVectors, typename Use>
  DETOPS_INLINE void ForEachBin(Channels<kVectors> strip, Use use) const {
    const int64_t* cell = cells_.data();
    const int64_t* last_cell = cell + (strip.range().end < depth_ ? cells_.size() : 0);
    for (const FlatBin<Term>*bin = bins_.data(), *end = bin + bins_.size(); bin < end; ++bin) {
      if (cell < last_cell) map_.Prefetch(*cell++ + strip.count, strip);
      use(*bin, bin[Min<int64_t>(8, end - bin - 1)]);
    }
  }

 private:
  const Reader<T>& map_;
  const Plane plane_;
  const int64_t depth_;
  std::vector<int64_t> cells_;
  std::vector<FlatBin<Term>> bins_;
  Buffer<Term> terms_{0};
  int64_t room_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
