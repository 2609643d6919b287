// A patch (roi/cpu_patch.h) with the maxima of its runs of 2 and of 4 cells along x. Most rows of a
// window are then one or two reads. Runs never span rows, so the first run that holds a window's
// maximum also holds its first cell that does.
#pragma once

#include "cc/roi/cpu_patch.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Level n holds the runs of 2^n cells, each at the place of its first. The levels follow each
// other.
constexpr int kRunLevels = 3;
constexpr int64_t kRunVectors = kRunLevels * kPatchVectors;

// Lists the runs that cover each window, in row-major order. The last of a row may overlap.
template <typename T>
void ListRuns(const Cluster<Side>& cluster, Patch<T, int32_t>& patch) {
  patch.Assign(cluster, [cluster](const Visit<Side>& visit, int32_t* run) {
    if (visit.reads() == 0) return run;
    const Side ys = *visit.ys, xs = *visit.xs;
    const int level = (xs.size >= 2) + (xs.size >= 4), length = 1 << level;
    for (int32_t y = ys.begin; y < ys.end; ++y) {
      const auto row = static_cast<int32_t>(level * cluster.cells() + PatchCell(cluster, y, 0));
      for (int32_t x = xs.begin; x < xs.end - length; x += length) *run++ = row + x;
      *run++ = row + xs.end - length;
    }
    return run;
  });
}

// Calls join(run, its first half, its second half) on the places of the vectors of `level`. That
// includes runs past the end of a row, which no window lists.
template <int kVectors, typename Join>
DETOPS_INLINE void ForEachRun(int level, int64_t cells, Join join) {
  const int64_t size = cells * kVectors, half = int64_t{kVectors} << (level - 1);
  for (int64_t at = (level - 1) * size; at < level * size - (2 * half - kVectors); ++at) {
    join(at + size, at, at + half);
  }
}

// From level 0.
template <int kVectors, typename V>
DETOPS_INLINE void FindRunMaxima(V* runs, int64_t cells) {
  for (int level = 1; level < kRunLevels; ++level) {
    ForEachRun<kVectors>(level, cells, [=](int64_t run, int64_t first, int64_t second) {
      runs[run] = Max(runs[second], runs[first]);
    });
  }
}

// Of a bin that has runs, which lie kStride vectors apart.
template <typename E, int kVectors, int kStride>
DETOPS_INLINE Strip<E, kVectors> MaximumOfRuns(const Vec<E>* runs, const FlatBin<int32_t>& bin) {
  Strip<E, kVectors> best;
  for (int v = 0; v < kVectors; ++v) best[v] = runs[int64_t{*bin.first} * kStride + v];
  for (const int32_t* run = bin.first + 1; run < bin.last; ++run) {
    const Vec<E>* values = runs + int64_t{*run} * kStride;
    for (int v = 0; v < kVectors; ++v) best[v] = Max(values[v], best[v]);
  }
  return best;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
