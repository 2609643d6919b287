// Moves one image between the layout of the map and that of its planes (geometry.h). At each cell
// and offset class, that turns a [depth, groups] matrix into a [groups, depth] one.
#pragma once

#include "cc/roi_sample/geometry.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The rows of one square of such a matrix, on either side.
struct SquareRows {
  int64_t first, step, count;
  int64_t ahead;  // to the same place a few cells on, or 0 near the end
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
      const int64_t ahead = first + 2 * kCells <= end ? kCells : 0;
      for (int64_t k = 0; k < g.classes; ++k) {
        for (int64_t group = 0; group < groups; group += kSide) {
          const Plane plane = g.PlaneAt(k * groups + group);
          for (int64_t cell = first; cell < Min(first + kCells, end); ++cell) {
            for (int64_t c = 0; c < g.depth; c += kSide) {
              move(SquareRows{cell * g.channels + (k * g.depth + c) * groups + group, groups,
                              g.depth - c, ahead * g.channels},
                   SquareRows{plane.At(0, cell) + c, g.plane_size(), groups - group,
                              ahead * g.stride},
                   g.stride - c);
            }
          }
        }
      }
    }
  });
}

// Writes `width` elements to each row. Both sides are fetched a few cells ahead.
template <typename T>
DETOPS_INLINE void MoveSquare(const Reader<T>& source, SquareRows from, T* target, SquareRows to,
                              int64_t width) {
  using R = Real<T>;
  Square<R> square;
#pragma GCC unroll 16
  for (int row = 0; row < kLanes<R>; ++row) {
    square[row] = source.Vector(from.first + Min<int64_t>(row, from.count - 1) * from.step);
    source.Prefetch(from.first + row * from.step + from.ahead, {0, 1});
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

template <typename T, typename R>
void Repack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* map, T* planes) {
  const Reader<T> source(map, geometry.cells() * geometry.channels);
  ForEachSquare(cpu, geometry,
                [&](SquareRows in_map, SquareRows in_planes, int64_t room)
                    DETOPS_INLINED { MoveSquare(source, in_map, planes, in_planes, room); });
}

template <typename T, typename R>
void Unpack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* planes, T* map) {
  const Reader<T> source(planes, geometry.planes() * geometry.plane_size());
  ForEachSquare(cpu, geometry,
                [&](SquareRows in_map, SquareRows in_planes, int64_t) DETOPS_INLINED {
                  MoveSquare(source, in_planes, map, in_map, in_planes.count);
                });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
