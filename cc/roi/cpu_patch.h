// Where bins crowd on a wide map, a cluster works on a patch: a copy of its rectangle, one strip of
// channels at a time. A patch stays in the nearest caches, its type is already converted, and each
// bin is a flat list of its cells that serves for all strips.
#pragma once

#include "cc/roi/cpu_clusters.h"
#include "cc/simd/rows.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// With more than 256 bytes a cell, a usual patch would overflow the first-level cache.
constexpr int kPatchStripVectors = std::min(kMaxStripVectors, 256 / kVectorBytes);
constexpr int64_t kMaxPatchCells = 1024, kPatchVectors = kMaxPatchCells * kPatchStripVectors;
constexpr int64_t kMaxPatchReads = 1 << 17, kSpareTerms = 16;

// Whether a map, or a part of one, is read often enough to be worth copying.
DETOPS_INLINE bool IsCrowded(double reads, int64_t cells) { return reads > 6.0 * cells; }

template <typename S>
bool SuitsPatch(const Cluster<S>& cluster) {
  return cluster.cells() <= kMaxPatchCells && cluster.reads <= kMaxPatchReads &&
         IsCrowded(cluster.reads, cluster.cells());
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

  // list(visit, terms) lists no more terms than the visit has reads, and returns their end. It may
  // write kSpareTerms from `terms` on in any case. Meanwhile the first strip is fetched.
  template <typename S, typename List>
  void Assign(const Cluster<S>& cluster, List list) {
    cells_.clear();
    for (int64_t y = cluster.ys.begin; y < cluster.ys.end; ++y) {
      for (int64_t x = cluster.xs.begin; x < cluster.xs.end; ++x) cells_.push_back(plane_.At(y, x));
    }
    if (cluster.reads > room_) terms_ = Buffer<Term>((room_ = cluster.reads) + kSpareTerms);
    bins_.resize(cluster.last - cluster.first);
    FlatBin<Term>* bin = bins_.data();
    Term* first = terms_.data();
    auto cell = cells_.begin();
    for (const Visit<S>& visit : cluster) {
      if (cell < cells_.end()) map_.Prefetch(*cell++, Channels<kPatchStripVectors>{});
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
