// Arithmetic for the host and the device. A template on V takes scalars and vectors alike.
#pragma once

#include "cc/core/backend.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Both give `b` if either argument is NaN.
template <typename V>
DETOPS_INLINE constexpr V Min(V a, V b) {
  return a < b ? a : b;
}
template <typename V>
DETOPS_INLINE constexpr V Max(V a, V b) {
  return a > b ? a : b;
}

// NaN gives `least`, so the result is safe to convert to an integer.
template <typename R>
DETOPS_INLINE R Clamp(R value, R least, R most) {
  return Min(Max(value, least), most);
}

template <typename R>
DETOPS_INLINE bool IsFinite(R value) {
  return value - value == 0;
}

DETOPS_INLINE float Floor(float value) { return std::floor(value); }
DETOPS_INLINE double Floor(double value) { return std::floor(value); }

// std::round, without the call. Adding a whole half would carry 0.49999997 up to 1.
DETOPS_INLINE float Round(float value) {
  return std::trunc(value + std::copysign(0x1.fffffep-2f, value));
}

DETOPS_INLINE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
DETOPS_INLINE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

template <typename To, typename From>
DETOPS_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct Range {
  int64_t begin, end;

  DETOPS_INLINE int64_t size() const { return end - begin; }
};

enum Axis { kY, kX };

// Where the cells of one map lie in a channels-last tensor. `stride` is the step between cells.
struct Plane {
  int64_t origin, width, stride;

  DETOPS_INLINE int64_t At(int64_t y, int64_t x) const { return origin + (y * width + x) * stride; }
};

// Consecutive elements of an array, like std::span.
template <typename E>
struct Span {
  const E *first, *last;

  DETOPS_INLINE const E* begin() const { return first; }
  DETOPS_INLINE const E* end() const { return last; }
  DETOPS_INLINE int64_t size() const { return last - first; }
  DETOPS_INLINE const E& operator[](int64_t index) const { return first[index]; }
};

template <typename E>
Span<E> SpanOf(const std::vector<E>& elements) {
  return {elements.data(), elements.data() + elements.size()};
}

// Conversions between 16-bit floats, held in the low half of U's 32-bit lanes, and F's floats.
template <typename F, typename U>
DETOPS_INLINE F WidenBits(BFloat16, U bits) {
  return BitCast<F>(bits << 16);
}

template <typename F, typename U>
DETOPS_INLINE F WidenBits(Half, U bits) {
  constexpr uint32_t kExponent = 31u << 23, kRebias = 112u << 23;
  const U shifted = (bits & 0x7fffu) << 13, exponent = shifted & kExponent;
  const U normal = shifted + kRebias;
  const U subnormal = BitCast<U>(BitCast<F>(normal + (1u << 23)) - 0x1p-14f);
  const U magnitude = exponent == 0u          ? subnormal
                      : exponent == kExponent ? normal + kRebias
                                              : normal;
  return BitCast<F>(magnitude | (bits & 0x8000u) << 16);
}

template <typename U, typename F>
DETOPS_INLINE U NarrowBits(BFloat16, F value) {
  const U bits = BitCast<U>(value);
  return value != value ? U{} + 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

template <typename U, typename F>
DETOPS_INLINE U NarrowBits(Half, F value) {
  const U bits = BitCast<U>(value), size = bits & 0x7fffffffu;
  const U normal = (size - (112u << 23) + 0xfffu + (size >> 13 & 1u)) >> 13;
  // Adding 0.5 leaves the rounded subnormal in the low bits.
  const U subnormal = BitCast<U>(BitCast<F>(size) + 0.5f) - (126u << 23);
  const U special = size > 0x7f800000u ? U{} + 0x7e00u : U{} + 0x7c00u;
  const U magnitude = size >= 143u << 23 ? special : size < 113u << 23 ? subnormal : normal;
  return magnitude | (bits >> 16 & 0x8000u);
}

template <typename T>
DETOPS_INLINE Real<T> Widen(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, Half>) {
    return __half2float(__ushort_as_half(value.bits));
#endif
  } else {
    return WidenBits<float>(T{}, uint32_t{value.bits});
  }
}

// Rounds to nearest, ties to even.
template <typename T>
DETOPS_INLINE T Narrow(Real<T> value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<T, Half>) {
    return {__half_as_ushort(__float2half_rn(value))};
#endif
  } else {
    return {static_cast<uint16_t>(NarrowBits<uint32_t>(T{}, value))};
  }
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
