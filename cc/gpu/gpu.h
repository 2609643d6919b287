// What GPU kernels are written against. nvcc gets cuda.h. The host compiler gets emulated.h, which
// runs the same kernel bodies one thread at a time, in shuffled order. Both define:
//
//   DETOPS_DEVICE                        marks kernel lambdas and the functions that they call
//   AtomicAdd, AtomicMin, AtomicMax, AtomicOr, AtomicXor, AtomicCompareAndSwap, CountBits
//   Gpu::ForEach(rows, cols, body)       a thread for each body(row, col); neighbours share a row
//   Gpu::SumLanes(count, part, finish)   finish(item, sum of part(item, lane) over kSumLanes)
//   Gpu::ForEachBlock<Shared>(n, body)   a block of threads for each body(block, shared, index)
//   Gpu::Fill, SortPairs (stable), ExclusiveSum
//
// A block's body is a series of phases, with a barrier on each side of each:
//
//   Block::ForEach(count, body), Block::Once(body)
//   Block::Max(count, key), Block::Sum(count, term)   of uint64
//   Block::Min(count, key)                            of Ranked (base.h)
//
// Code between phases runs in every thread, so it may read shared memory but not write it.
#pragma once

#ifdef __CUDACC__
#include "cc/gpu/cuda.h"
#else
#include "cc/gpu/emulated.h"
#endif

namespace detops {
inline namespace DETOPS_BACKEND {

using Device = Gpu;

struct NoSharedMemory {};

template <typename Body>
void ForEach(const Gpu& gpu, int64_t count, Body body) {
  gpu.ForEach(count, 1, [=] DETOPS_DEVICE(int64_t index, int64_t) { body(index); });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
