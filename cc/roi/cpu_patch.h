// Where bins crowd on a wide map, a cluster works on a patch: a copy of its rectangle, one strip of
// channels at a time. A patch stays in the nearest caches, its type is already converted, and each
// bin is a flat list of its cells that serves for all strips.
#pragma once

#include "cc/roi/cpu_tour.h"
#include "cc/simd/strip.h"
#include "cc/taps/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int64_t kMaxPatchCells = 1024, kPatchVectors = kMaxPatchCells * kMaxStripVectors;
// Below this, a cell takes longer to list than to read.
constexpr int64_t kWideChannels = 64;

// Whether a map, or a part of one, is read often enough to be worth copying.
DETOPS_INLINE bool IsCrowded(double reads, int64_t cells) { return reads > 6.0 * cells; }

template <typename S>
bool SuitsPatch(const Cluster<S>& cluster) {
  return cluster.cells() <= kMaxPatchCells && IsCrowded(cluster.reads, cluster.cells());
}

template <typename S>
DETOPS_INLINE int32_t PatchCell(const Cluster<S>& cluster, int64_t y, int64_t x) {
  return static_cast<int32_t>((y - cluster.ys.begin) * cluster.xs.size() + x - cluster.xs.begin);
}

// Calls take(vector) for all of the patch, in order.
template <typename S, typename T, int kVectors, typename Take>
DETOPS_INLINE void ReadPatch(const Cluster<S>& cluster, const Reader<T>& map, Plane plane,
                             Channels<kVectors> channels, Take take) {
  const Range ys = cluster.ys, xs = cluster.xs;
  for (int64_t y = ys.begin; y < ys.end; ++y) {
    for (int64_t x = xs.begin; x < xs.end; ++x) {
      const auto cell = map.Read(plane.At(y, x), channels);
      map.Prefetch(plane.At(y, x) + channels.count, channels);
      for (int v = 0; v < kVectors; ++v) take(cell[v]);
    }
  }
}

template <typename Term>
struct FlatBin {
  int64_t row;  // where its channels start in the pooled tensor
  const Term *first, *last;
};

template <typename Term>
class FlatBins {
 public:
  // list(visit, terms) writes no more terms than the visit has reads, and returns their end.
  template <typename S, typename List>
  void Assign(const Cluster<S>& cluster, int64_t depth, List list) {
    if (cluster.reads > room_) terms_ = Buffer<Term>(room_ = cluster.reads);
    bins_.resize(cluster.last - cluster.first);
    FlatBin<Term>* bin = bins_.data();
    Term* first = terms_.data();
    for (const Visit<S>& visit : cluster) {
      Term* last = list(visit, first);
      *bin++ = {visit.index * depth, first, last};
      first = last;
    }
  }

  const FlatBin<Term>* begin() const { return bins_.data(); }
  const FlatBin<Term>* end() const { return bins_.data() + bins_.size(); }

 private:
  std::vector<FlatBin<Term>> bins_;
  Buffer<Term> terms_{0};
  int64_t room_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
