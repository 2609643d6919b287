// Work on the vertices in use, whose number only the device knows.
#pragma once

#include "cc/gpu/gpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Calls body(image, row, col) for `cols` columns of each vertex, where row is the vertex's place in
// a [batch, capacity] table. The capacity is often a hundred times what is in use, so a fixed
// number of threads stride over it.
template <typename Body>
void ForEachVertex(const Gpu& gpu, const int32_t* counts, int64_t batch, int64_t capacity,
                   int64_t cols, Body body) {
  constexpr int64_t kThreads = 1 << 18;
  const int64_t stride = Min(CeilDiv(kThreads, batch * cols), capacity);
  gpu.ForEach(batch * stride, cols, [=] DETOPS_DEVICE(int64_t line, int64_t col) {
    const int64_t image = line / stride, count = Min<int64_t>(counts[image], capacity);
    for (int64_t vertex = line - image * stride; vertex < count; vertex += stride) {
      body(image, image * capacity + vertex, col);
    }
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
