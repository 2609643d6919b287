// Moves one image between the layout of the map and that of its planes (geometry.h).
#pragma once

#include "cc/roi_sample/geometry.h"
#include "cc/simd/strip.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Calls move(offset in the map, offset in the planes) for the first channel of every cell of every
// plane. A few cells at a time, so that both sides stay in the first-level cache.
template <typename R, typename Move>
void ForEachPlaneCell(const Cpu& cpu, const SampleGeometry<R>& geometry, Move move) {
  constexpr int64_t kCells = 4;
  cpu.ForRanges(geometry.cells(), geometry.channels, [&](int64_t begin, int64_t end) {
    const SampleGeometry<R> g = geometry;
    for (int64_t first = begin; first < end; first += kCells) {
      for (int64_t k = 0, plane = 0; k < g.classes; ++k) {
        for (int64_t group = 0; group < g.groups(); ++group, ++plane) {
          for (int64_t cell = first; cell < Min(first + kCells, end); ++cell) {
            move(cell * g.channels + k * g.depth * g.groups() + group,
                 plane * g.plane_size() + cell * g.stride);
          }
        }
      }
    }
  });
}

template <typename T, typename R>
void Repack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* map, T* planes) {
  const int64_t depth = geometry.depth, stride = geometry.stride, groups = geometry.groups();
  ForEachPlaneCell(cpu, geometry, [=](int64_t from, int64_t to) {
    for (int64_t c = 0; c < depth; ++c) planes[to + c] = map[from + c * groups];
    for (int64_t c = depth; c < stride; ++c) planes[to + c] = T{};
  });
}

template <typename T, typename R>
void Unpack(const Cpu& cpu, const SampleGeometry<R>& geometry, const T* planes, T* map) {
  const int64_t depth = geometry.depth, groups = geometry.groups();
  ForEachPlaneCell(cpu, geometry, [=](int64_t to, int64_t from) {
    for (int64_t c = 0; c < depth; ++c) map[to + c * groups] = planes[from + c];
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
