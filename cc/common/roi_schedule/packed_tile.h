// Packing, as in a matrix product: a kernel copies the rectangle that a group of bins reads, one
// block of channels at a time. The copy is contiguous, already widened to float32, and small enough
// to stay in the nearest caches. Each bin becomes a flat list of terms that index the copy, and
// that list serves for every block of channels.
#pragma once

#include "cc/common/roi_schedule/schedule.h"
#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// At 256 bytes a cell, a usual rectangle of 11 x 11 cells fits a first-level cache of 32 KiB.
constexpr int kPackedBlockVectors = std::min(kMaxBlockVectors, 256 / kVectorBytes);
constexpr int64_t kMaxPackedVectors = kMaxPackedCells * kPackedBlockVectors;

// The index of the map's cell (y, x) in the group's copy.
template <typename S>
DETOPS_INLINE int32_t PackedCell(const BinGroup<S>& group, int64_t y, int64_t x) {
  return static_cast<int32_t>((y - group.ys.begin) * group.xs.size() + x - group.xs.begin);
}

template <typename Term>
struct PackedBin {
  int64_t row;  // where its channels start in the pooled tensor
  Span<Term> terms;
};

// The index of such a copy. The kernel owns the copy itself, and chooses what a Term is.
template <typename T, typename Term>
class PackedTile {
 public:
  PackedTile(const Reader<T>& map, Plane plane, int64_t depth)
      : map_(map), plane_(plane), depth_(depth) {}

  // Starts on a group, and returns room for as many terms as it has reads. SetBin() must follow.
  template <typename S>
  Term* Reset(const BinGroup<S>& group) {
    RecordUse(FastPath::kPackedTile);
    cells_.clear();
    for (int64_t y = group.ys.begin; y < group.ys.end; ++y) {
      for (int64_t x = group.xs.begin; x < group.xs.end; ++x) cells_.push_back(plane_.At(y, x));
    }
    bins_.resize(group.bins.size());
    if (group.reads > capacity_) terms_ = Buffer<Term>(capacity_ = group.reads);
    return terms_.data();
  }

  // Describes the group's bin `n`, whose index in the pooled tensor is `index`.
  DETOPS_INLINE void SetBin(int64_t n, int64_t index, Span<Term> terms) {
    bins_[n] = {index * depth_, terms};
    if (n < cell_count()) map_.Prefetch(cells_[n], ChannelBlock<kPackedBlockVectors>{});
  }

  // Where each cell of the copy lies in the map.
  DETOPS_INLINE Span<int64_t> cells() const { return SpanOf(cells_); }
  DETOPS_INLINE Span<PackedBin<Term>> bins() const { return SpanOf(bins_); }

  // Called with each bin's number, this spreads the fetching of the next block over this one's
  // work.
  template <int kVectors>
  DETOPS_INLINE void PrefetchNextBlock(ChannelBlock<kVectors> block, int64_t n) const {
    if (n < cell_count() && block.range().end < depth_) {
      map_.Prefetch(cells_[n] + block.count, block);
    }
  }

 private:
  DETOPS_INLINE int64_t cell_count() const { return static_cast<int64_t>(cells_.size()); }

  const Reader<T>& map_;
  const Plane plane_;
  const int64_t depth_;
  std::vector<int64_t> cells_;
  std::vector<PackedBin<Term>> bins_;
  Buffer<Term> terms_{0};
  int64_t capacity_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
