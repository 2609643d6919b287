// The interface of gpu.h on CUDA. Everything is queued on the caller's stream; nothing waits.
#pragma once

#include <cuda_runtime.h>

#include "cc/gpu/base.h"

#define DETOPS_DEVICE __device__

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
DETOPS_DEVICE void AtomicAdd(T* target, T value) {
  atomicAdd(target, value);
}
DETOPS_DEVICE inline void AtomicAdd(int64_t* target, int64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(target), static_cast<unsigned long long>(value));
}
template <typename R>
DETOPS_DEVICE void AtomicAdd(Pack<R>* target, Pack<R> pack) {
  for (int i = 0; i < kPack; ++i) atomicAdd(&(*target)[i], pack[i]);
}
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
DETOPS_DEVICE inline void AtomicAdd(Pack<float>* target, Pack<float> pack) {
  atomicAdd(reinterpret_cast<float4*>(target), make_float4(pack[0], pack[1], pack[2], pack[3]));
}
#endif
DETOPS_DEVICE inline void AtomicMin(int32_t* target, int32_t value) { atomicMin(target, value); }
DETOPS_DEVICE inline void AtomicMax(int32_t* target, int32_t value) { atomicMax(target, value); }
DETOPS_DEVICE inline void AtomicOr(uint32_t* target, uint32_t bits) { atomicOr(target, bits); }
DETOPS_DEVICE inline void AtomicXor(uint32_t* target, uint32_t bits) { atomicXor(target, bits); }
DETOPS_DEVICE inline int32_t AtomicCompareAndSwap(int32_t* target, int32_t expected,
                                                  int32_t value) {
  return atomicCAS(target, expected, value);
}
DETOPS_DEVICE inline int CountBits(uint32_t bits) { return __popc(bits); }

class Block {
 public:
  static constexpr int kThreads = 1024;

  template <typename Body>
  DETOPS_DEVICE void ForEach(int64_t count, Body body) const {
    __syncthreads();
    for (int64_t index = threadIdx.x; index < count; index += kThreads) body(index);
    __syncthreads();
  }

  template <typename Body>
  DETOPS_DEVICE void Once(Body body) const {
    ForEach(1, [&](int64_t) { body(); });
  }

  template <typename Key>
  DETOPS_DEVICE uint64_t Max(int64_t count, Key key) const {
    return Reduce<uint64_t>(count, key, [](uint64_t a, uint64_t b) { return a > b ? a : b; });
  }

  template <typename Term>
  DETOPS_DEVICE uint64_t Sum(int64_t count, Term term) const {
    return Reduce<uint64_t>(count, term, [](uint64_t a, uint64_t b) { return a + b; });
  }

  template <typename Key>
  DETOPS_DEVICE auto Min(int64_t count, Key key) const {
    using V = decltype(key(0));
    return Reduce<V>(count, key, [](V a, V b) { return a < b ? a : b; });
  }

 private:
  static DETOPS_DEVICE uint64_t FromLane(uint64_t value, int distance) {
    return __shfl_xor_sync(~0u, value, distance);
  }
  template <typename R>
  static DETOPS_DEVICE Ranked<R> FromLane(Ranked<R> own, int distance) {
    return {__shfl_xor_sync(~0u, own.value, distance), __shfl_xor_sync(~0u, own.index, distance)};
  }

  // V{} must change nothing that it is combined with.
  template <typename V, typename Term, typename Combine>
  DETOPS_DEVICE V Reduce(int64_t count, Term term, Combine combine) const {
    constexpr int kWarp = 32;
    static_assert(kThreads == kWarp * kWarp);
    const auto across_warp = [&](V value) {
      for (int distance = 1; distance < kWarp; distance *= 2) {
        value = combine(value, FromLane(value, distance));
      }
      return value;
    };
    alignas(V) __shared__ char memory[kWarp * sizeof(V)];  // which may have no constructor
    V* warps = reinterpret_cast<V*>(memory);
    V own{};
    __syncthreads();
    for (int64_t index = threadIdx.x; index < count; index += kThreads)
      own = combine(own, term(index));
    own = across_warp(own);
    if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = own;
    __syncthreads();
    return across_warp(warps[threadIdx.x % kWarp]);
  }
};

constexpr int kFlatThreads = 256;

template <typename Body>
__global__ void __launch_bounds__(kFlatThreads)
    ForEachKernel(int64_t count, int64_t cols, Body body) {
  const int64_t index = int64_t{blockIdx.x} * kFlatThreads + threadIdx.x;
  if (index >= count) return;
  const int64_t row = cols == 1 ? index : index / cols;
  body(row, index - row * cols);
}

template <typename Part, typename Finish>
__global__ void __launch_bounds__(kFlatThreads)
    SumLanesKernel(int64_t count, Part part, Finish finish) {
  const int64_t item = (int64_t{blockIdx.x} * kFlatThreads + threadIdx.x) / kSumLanes;
  const int lane = threadIdx.x % kSumLanes;
  decltype(part(item, lane)) sum{};
  if (item < count) sum = part(item, lane);
  for (int distance = 1; distance < kSumLanes; distance *= 2) {
    for (int i = 0; i < kPack; ++i) sum[i] += __shfl_xor_sync(~0u, sum[i], distance);
  }
  if (item < count && lane == 0) finish(item, sum);
}

template <typename Shared, typename Body>
__global__ void __launch_bounds__(Block::kThreads) ForEachBlockKernel(Body body) {
  __shared__ Shared shared;
  body(Block(), shared, int64_t{blockIdx.x});
}

class Gpu : public GpuBase {
 public:
  using GpuBase::GpuBase;

  template <typename Body>
  void ForEach(int64_t rows, int64_t cols, Body body) const {
    const int64_t count = rows * cols;
    Launch(ForEachKernel<Body>, CeilDiv(count, kFlatThreads), kFlatThreads, count, cols, body);
  }

  template <typename Part, typename Finish>
  void SumLanes(int64_t count, Part part, Finish finish) const {
    Launch(SumLanesKernel<Part, Finish>, CeilDiv(count * kSumLanes, kFlatThreads), kFlatThreads,
           count, part, finish);
  }

  template <typename Shared, typename Body>
  void ForEachBlock(int64_t count, Body body) const {
    Launch(ForEachBlockKernel<Shared, Body>, count, Block::kThreads, body);
  }

  template <typename T>
  void Fill(T* target, int64_t count, int byte) const {
    if (count > 0) Check(cudaMemsetAsync(target, byte, count * sizeof(T), stream()));
  }

  // In cub.cu, as CUB's headers take longer to compile than any of our kernels.
  template <typename Key>
  void SortPairs(const Key* keys, Key* sorted_keys, const int32_t* values, int32_t* sorted_values,
                 int64_t count, int key_bits = 8 * sizeof(Key)) const;
  void ExclusiveSum(int32_t* values, int64_t count) const;

 private:
  cudaStream_t stream() const { return static_cast<cudaStream_t>(context_.stream); }

  static void Check(cudaError_t error) {
    if (error == cudaSuccess) return;
    throw Error(Code::kInternal, Concat(cudaGetErrorString(error), ". ", CudaProblem()));
  }

  template <typename Function, typename... Arguments>
  void Launch(Function kernel, int64_t blocks, int threads, Arguments... arguments) const {
    if (blocks == 0) return;
    Require(blocks <= INT32_MAX, "the work is past the GPU's limit of 2^31 - 1 thread blocks.");
    kernel<<<static_cast<unsigned>(blocks), threads, 0, stream()>>>(arguments...);
    Check(cudaGetLastError());
  }

  template <typename Algorithm>
  void WithStorage(Algorithm algorithm) const;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
