// Opens the part of a file that is compiled once per backend.
//
// The linker keeps one copy of each inline function. If that were the AVX2 copy, older CPUs would
// crash. So the files are compiled without -m flags, and the instruction set is switched on here:
//
//   - Whatever is included before this point, the standard library too, stays baseline code.
//   - Whatever follows must sit in `inline namespace DETOPS_BACKEND`.
//
// A kernel file therefore includes its op.h and the standard headers first. It ends with
// DETOPS_END_TARGET and a DETOPS_KERNEL for each op that it has a Run() for.
// tests/kernels/test_instruction_sets.py disassembles the library to check all this.
#pragma once

#include "cc/core/baseline.h"

#if defined(__CUDACC__)
#define DETOPS_BACKEND cuda_backend
#define DETOPS_BACKEND_ID kCuda
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#elif defined(DETOPS_EMULATED)
#define DETOPS_BACKEND emulated_backend
#define DETOPS_BACKEND_ID kEmulated
#elif defined(DETOPS_SSE2)
#define DETOPS_BACKEND sse2_backend
#define DETOPS_BACKEND_ID kSse2
#elif defined(DETOPS_AVX2)
#define DETOPS_BACKEND avx2_backend
#define DETOPS_BACKEND_ID kAvx2
#define DETOPS_TARGET "avx2,fma,f16c"
#elif defined(DETOPS_AVX512)
#define DETOPS_BACKEND avx512_backend
#define DETOPS_BACKEND_ID kAvx512
#define DETOPS_TARGET "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl"
#elif defined(DETOPS_NEON)
#define DETOPS_BACKEND neon_backend
#define DETOPS_BACKEND_ID kNeon
#else
#error "CMake defines the backend of each kernel file."
#endif

#if defined(__SANITIZE_ADDRESS__)
#define DETOPS_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define DETOPS_ASAN
#endif
#endif

#define DETOPS_PRAGMA_TEXT(...) _Pragma(#__VA_ARGS__)
#define DETOPS_PRAGMA(...) DETOPS_PRAGMA_TEXT(__VA_ARGS__)

#if !defined(DETOPS_TARGET)
#define DETOPS_END_TARGET
#elif defined(__clang__)
DETOPS_PRAGMA(clang attribute push(__attribute__((target(DETOPS_TARGET))), apply_to = function))
#define DETOPS_END_TARGET DETOPS_PRAGMA(clang attribute pop)
#else
DETOPS_PRAGMA(GCC push_options)
DETOPS_PRAGMA(GCC target(DETOPS_TARGET))
#define DETOPS_END_TARGET DETOPS_PRAGMA(GCC pop_options)
#endif

// Float64 is for checking gradients, not for speed, so only the narrowest instruction set has it.
#ifdef DETOPS_WITHOUT_FLOAT64
#define DETOPS_FLOAT64 false
#else
#define DETOPS_FLOAT64 true
#endif

// `Device` is Cpu (simd/vec.h) or Gpu (gpu/gpu.h).
#define DETOPS_KERNEL(Op)                                                                       \
  template <>                                                                                   \
  void Kernel<Op, Backend::DETOPS_BACKEND_ID>(const Context& context, const Op& op, DType type, \
                                              const Call& call) {                               \
    WithArgs<Op, DETOPS_FLOAT64>(type, call,                                                    \
                                 [&](const auto& args) { Run(Device(context), op, args); });    \
  }

// For small helpers that pass vectors: a call would send them through memory.
#ifdef __CUDACC__
#define DETOPS_INLINE __host__ __device__ __forceinline__
#else
#define DETOPS_INLINE inline __attribute__((always_inline))
#endif
// The same for a lambda, after its parameters. AddressSanitizer would take minutes to compile the
// large functions that result.
#ifdef DETOPS_ASAN
#define DETOPS_INLINED
#else
#define DETOPS_INLINED __attribute__((always_inline))
#endif
