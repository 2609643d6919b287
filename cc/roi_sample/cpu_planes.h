// Moves one image between the layout of the map and that of its planes (geometry.h). At each cell
// and offset class, that turns a [depth, groups] matrix into a [groups, depth] one.
#pragma once

#include "cc/roi_sample/geometry.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The rows of one square of such a matrix, on either side.
struct SquareRows {
  int64_t first, step, count;
};

// Calls move(rows in the map, rows in the planes) for every square. A few cells at a time, so that
// the map's side stays in cache while the planes' side is taken in runs.
template <typename R, typename Move>
void ForEachSquare(const Cpu& cpu, const SampleGeometry<R>& geometry, Move move) {
  constexpr int64_t kCells = 8, kSide = kLanes<R>;
  cpu.ForRanges(geometry.cells(), geometry.channels, [&](int64_t begin, int64_t end) {
    const SampleGeometry<R> g = geometry;
    const int64_t groups = g.groups();
    for (int64_t first = begin; first < end; first += kCells) {
      for (int64_t k = 0; k < g.classes; ++k) {
        for (int64_t group = 0; group < groups; group += kSide) {
          const Plane plane = g.PlaneAt(k * groups + group);
          for (int64_t cell = first; cell < Min(first + kCells, end); ++cell) {
            for (int64_t c = 0; c < g.depth; c += kSide) {
              move(SquareRows{cell * g.channels + (k * g.depth + c) * groups + group, groups,
                              g.depth - c},
                   SquareRows{plane.At(0, cell) + c, g.plane_size(), groups - group}, g.stride - c);
            }
          }
        }
      }
    }
  });
}

// Writes `width` elements to each row.
template <typename T>
DETOPS_INLINE void MoveSquare(const Reader<T>& source, SquareRows from, T* target, SquareRows to,
                              int64_t width, int64_t ahead) {
  using R = Real<T>;
  Square<R> square;
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<R>; ++row) {
    square[row] = source.Vector(from.first + Min<int64_t>(row, from.count - 1) * from.step);
    source.Prefetch(from.first + row * from.step + ahead, {0, 1});
  }
  Transpose<R>(square);
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<R>; ++row) {
    if (row < to.count) StoreFirst(target + to.first + row * to.step, square[row], width);
  }
}

template <typename T, typename R>
void Repack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* map, T* planes) {
  const Reader<T> source(map, geometry.cells() * geometry.channels);
  ForEachSquare(cpu, geometry, [&](SquareRows in_map, SquareRows in_planes, int64_t room) {
    MoveSquare(source, in_map, planes, in_planes, room, 8 * geometry.channels);
  });
}

template <typename T, typename R>
void Unpack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* planes, T* map) {
  const Reader<T> source(planes, geometry.planes() * geometry.plane_size());
  ForEachSquare(cpu, geometry, [&](SquareRows in_map, SquareRows in_planes, int64_t) {
    MoveSquare(source, in_planes, map, in_map, in_planes.count, 8 * geometry.stride);
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
