// The planes (layout.h) that the CPU pools from. For roi_align they are simply the images' maps.
// For position-sensitive pooling they are a repacked copy, made here.
#pragma once

#include "cc/ops/roi_align/layout.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The planes of the images that are worked on together: [planes, images, height, width, stride].
// They are numbered image by image.
template <typename R>
struct PlaneStack {
  const SampleLayout<R>& layout;
  Range images;

  int64_t count() const { return images.size() * layout.planes(); }
  int64_t ImageOf(int64_t n) const { return images.begin + n / layout.planes(); }
  int64_t PlaneOf(int64_t n) const { return n % layout.planes(); }
  Plane At(int64_t n) const {
    return layout.PlaneAt(PlaneOf(n) * images.size() + n / layout.planes());
  }

  int64_t size() const { return count() * layout.plane_size(); }
  int64_t cells() const { return images.size() * layout.cells(); }
  // Where the images start in the map's tensor.
  int64_t map_offset() const { return images.begin * layout.cells() * layout.channels; }
};

// The whole batch, unless it must be copied. Then as many images as keep the copy in the cache.
template <typename R>
std::vector<PlaneStack<R>> PlaneStacksOf(const SampleLayout<R>& layout) {
  const int64_t image_bytes = layout.planes() * layout.plane_size() * sizeof(R);
  const int64_t step = layout.repacked() ? kMinStreamedBytes / (image_bytes + 1) + 1 : layout.batch;
  std::vector<PlaneStack<R>> stacks;
  for (int64_t first = 0; first < layout.batch; first += step) {
    stacks.push_back({layout, {first, Min(first + step, layout.batch)}});
  }
  return stacks;
}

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
void RepackCells(const PlaneStack<R>& stack, Range cells, const Reader<T>& source, T* target) {
  constexpr int64_t kCells = 8, kSide = kLanes<R>;  // 8 cells of R-FCN's map are 32 KiB
  const int64_t groups = stack.layout.groups(), classes = stack.layout.classes;
  const int64_t channels = stack.layout.channels, depth = stack.layout.depth;
  const int64_t stride = stack.layout.stride, plane_step = stack.cells() * stride;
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
void Repack(const Cpu& cpu, const PlaneStack<R>& stack, const T* source, T* target) {
  const int64_t channels = stack.layout.channels;
  const Reader<T> reader(
      source, kDirection == Direction::kMapToPlanes ? stack.cells() * channels : stack.size());
  cpu.ForRanges(stack.cells(), channels, [&](int64_t begin, int64_t end) {
    RepackCells<kDirection>(stack, {begin, end}, reader, target);
  });
}

// Returns a reader of the stack's planes. If they need repacking, `copy` gets to hold them.
template <typename T, typename R>
Reader<T> ReadPlanes(const Cpu& cpu, const PlaneStack<R>& stack, const T* features,
                     Buffer<T>& copy) {
  if (!stack.layout.repacked()) return {features + stack.map_offset(), stack.size()};
  copy = Buffer<T>(stack.size());
  Repack<Direction::kMapToPlanes>(cpu, stack, features + stack.map_offset(), copy.data());
  return {copy.data(), stack.size()};
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
