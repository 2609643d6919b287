// What a caller lends to a kernel: threads on the CPU; a stream and scratch memory on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace detops {

// Each cpu.cc is compiled once per instruction set. Each gpu.cu is compiled by nvcc and, as
// kEmulated, by the host compiler, so that machines without a GPU can test it.
enum class Backend { kSse2, kAvx2, kAvx512, kNeon, kEmulated, kCuda };

constexpr bool IsGpu(Backend backend) {
  return backend == Backend::kEmulated || backend == Backend::kCuda;
}

struct Context {
  Backend backend;

  // CPU. The calling thread counts as one of `threads`; `schedule` starts a task on another.
  int threads = 1;
  std::function<void(std::function<void()>)> schedule = nullptr;

  // GPU. `allocate` returns memory that outlives the call's work on `stream`, or null.
  void* stream = nullptr;
  std::function<void*(size_t)> allocate = nullptr;
  bool deterministic = false;
  uint64_t seed = 0;  // of the emulated threads' order
};

}  // namespace detops
