// Element types.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define DETOPS_HOST_DEVICE __host__ __device__
#else
#define DETOPS_HOST_DEVICE
#endif

namespace detops {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64, kInt32, kInt64 };

// Storage only: kernels widen these to float before any arithmetic.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

// The type in which values of type T are summed, and in which their offsets and weights come.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
constexpr DType DTypeOf() {
  if (std::is_same_v<T, Half>) return DType::kFloat16;
  if (std::is_same_v<T, BFloat16>) return DType::kBFloat16;
  if (std::is_same_v<T, float>) return DType::kFloat32;
  if (std::is_same_v<T, double>) return DType::kFloat64;
  return std::is_same_v<T, int32_t> ? DType::kInt32 : DType::kInt64;
}

constexpr int SizeOf(DType type) {
  constexpr int kBytes[] = {2, 2, 4, 8, 4, 8};
  return kBytes[static_cast<int>(type)];
}

// The name that NumPy, PyTorch and TensorFlow share.
constexpr const char* NameOf(DType type) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "float64", "int32", "int64"};
  return kNames[static_cast<int>(type)];
}

}  // namespace detops
