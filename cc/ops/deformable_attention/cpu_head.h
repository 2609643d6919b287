// One head of one image, which is the unit of the CPU's work.
#pragma once

#include "cc/common/roi_schedule/schedule.h"
#include "cc/ops/deformable_attention/geometry.h"
#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
struct ImageHead {
  // `index` is a number in [batch, heads].
  ImageHead(const DeformableAttentionBase::Inputs<T>& inputs, int64_t index)
      : cells(inputs.values.shape[1]),
        queries(inputs.weights.shape[1]),
        heads(inputs.values.shape[2]),
        depth(inputs.values.shape[3]),
        origin((index / heads * cells * heads + index % heads) * depth),
        first(index / heads * queries * heads + index % heads),
        is_packed(heads > 1 && IsWorthPacking(kCorners * queries * inputs.levels.shape[0], cells)),
        stride(is_packed ? depth : heads * depth),
        packed(is_packed ? packed_size() : 0),
        values(ReaderOf(inputs.values)) {}

  // The head's number in [batch, queries, heads].
  DETOPS_INLINE int64_t Of(int64_t query) const { return first + query * heads; }

  const int64_t cells, queries, heads, depth;
  const int64_t origin;  // where its channels start in the image's first cell
  const int64_t first;
  const bool is_packed;
  const int64_t stride;
  const Buffer<T> packed;
  // A cell's channels start at `cell * stride`. Those of the cell after the last are zeros.
  const Reader<T> values;

 private:
  // With room to read the zeros in place.
  int64_t packed_size() const { return (cells + 1) * depth + Reader<T>::kReach; }

  // A head has a small part of each cell's channels, and so falls on few of the cache's sets. Where
  // its cells are read often, they are copied side by side.
  Reader<T> ReaderOf(const In<T, 4>& all) const {
    if (all.size() == 0) return Reader<T>(all);
    if (!is_packed) return {all.data + origin, (cells - 1) * stride + depth};
    RecordUse(FastPath::kPackedHead);
    for (int64_t cell = 0; cell < cells; ++cell) {
      std::copy_n(&all[origin + cell * heads * depth], depth, &packed[cell * depth]);
    }
    std::fill(&packed[cells * depth], &packed[packed_size()], T{});
    return {packed.data(), packed_size()};
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
