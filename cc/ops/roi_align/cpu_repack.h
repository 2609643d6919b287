// Only for position-sensitive maps: moves an image between the map's layout and that of its planes
// (layout.h).
#pragma once

#include "cc/ops/roi_align/layout.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The rows of a square of vectors in a tensor.
struct SquareRows {
  int64_t first, step, count;
  int64_t ahead;  // the distance to prefetch at
};

// Writes `width` elements to each row of `to`.
template <typename T>
DETOPS_INLINE void TransposeSquare(const Reader<T>& source, SquareRows from, T* target,
                                   SquareRows to, int64_t width) {
  using R = Real<T>;
  Square<R> square;
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<R>; ++row) {
    square[row] = source.Vector(from.first + Min<int64_t>(row, from.count - 1) * from.step);
    source.Prefetch(from.first + row * from.step + from.ahead);
  }
  Transpose<R>(square);
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<R>; ++row) {
    if (row >= to.count) break;
    T* place = target + to.first + row * to.step;
    __builtin_prefetch(place + to.ahead, 1);
    StoreFirst(place, square[row], width);
  }
}

enum class Direction { kMapToPlanes, kPlanesToMap };

// At each cell and offset class, this transposes a [depth, groups] matrix. It takes a few cells at
// a time, so that the map's side stays in the cache while the planes' side is contiguous.
template <Direction kDirection, typename T, typename R>
void RepackCells(const SampleLayout<R>& layout, Range cells, const Reader<T>& source, T* target) {
  constexpr int64_t kCells = 8, kSide = kLanes<R>;  // 8 cells of R-FCN's map are 32 KiB
  const int64_t groups = layout.groups(), classes = layout.classes, channels = layout.channels;
  const int64_t depth = layout.depth, stride = layout.stride, plane_step = layout.plane_size();
  for (int64_t first = cells.begin; first < cells.end; first += kCells) {
    const int64_t ahead = first + 2 * kCells <= cells.end ? kCells : 0;
    for (int64_t k = 0; k < classes; ++k) {
      for (int64_t group = 0; group < groups; group += kSide) {
        for (int64_t cell = first; cell < Min(first + kCells, cells.end); ++cell) {
          for (int64_t c = 0; c < depth; c += kSide) {
            const SquareRows in_map = {cell * channels + (k * depth + c) * groups + group, groups,
                                       depth - c, ahead * channels};
            const SquareRows in_planes = {(k * groups + group) * plane_step + cell * stride + c,
                                          plane_step, groups - group, ahead * stride};
            if constexpr (kDirection == Direction::kMapToPlanes) {
              TransposeSquare(source, in_map, target, in_planes, stride - c);
            } else {
              TransposeSquare(source, in_planes, target, in_map, in_planes.count);
            }
          }
        }
      }
    }
  }
}

template <Direction kDirection, typename T, typename R>
void Repack(const Cpu& cpu, const SampleLayout<R>& layout, const T* source, T* target) {
  const bool to_planes = kDirection == Direction::kMapToPlanes;
  const Reader<T> reader(source, to_planes ? layout.image_size() : layout.repacked_size());
  cpu.ForRanges(layout.cells(), layout.channels, [&](int64_t begin, int64_t end) {
    RepackCells<kDirection>(layout, {begin, end}, reader, target);
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
