// Vectors of the backend's native width. Operators and ?: come from the compiler's vector
// extensions; intrinsics appear only here, where the compiler would not find the instruction.
#pragma once

#include "cc/core/numeric.h"

#if defined(DETOPS_AVX512)
#define DETOPS_X86(name) _mm512_##name
#elif defined(DETOPS_AVX2)
#define DETOPS_X86(name) _mm256_##name
#elif defined(DETOPS_SSE2)
#define DETOPS_X86(name) _mm_##name
#endif

namespace detops {
inline namespace DETOPS_BACKEND {

using Device = Cpu;

#if defined(DETOPS_AVX512)
constexpr int kVectorBytes = 64;
#elif defined(DETOPS_AVX2)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <typename E, int kBytes>
struct VectorOf {
  typedef E Type __attribute__((vector_size(kBytes)));
};

template <typename R>
using Vec = typename VectorOf<R, kVectorBytes>::Type;
template <typename R>
constexpr int kLanes = kVectorBytes / sizeof(R);

// The integers as wide as R. Comparing two Vec<R> gives a vector of them.
template <typename R>
using IntLike = std::conditional_t<sizeof(R) == 8, int64_t, int32_t>;

template <typename R>
DETOPS_INLINE Vec<R> Broadcast(R value) {
  return value - Vec<R>{};
}

// 0, 1, 2, ...
template <typename I>
DETOPS_INLINE Vec<I> Iota() {
  Vec<I> lanes{};
  for (int lane = 0; lane < kLanes<I>; ++lane) lanes[lane] = static_cast<I>(lane);
  return lanes;
}

// `value` in the first `count` lanes and `fill` in the rest.
template <typename R>
DETOPS_INLINE Vec<R> KeepFirst(Vec<R> value, int64_t count, R fill = 0) {
  return Iota<IntLike<R>>() < static_cast<IntLike<R>>(count) ? value : Broadcast(fill);
}

// `value` in the lanes where a comparison holds, and 0 in the rest.
template <typename Mask, typename V>
DETOPS_INLINE V Where(Mask mask, V value) {
  return BitCast<V>(mask & BitCast<Mask>(value));
}

// The type in which lanes of T are computed.
template <typename T>
using LaneOf = std::conditional_t<std::is_integral_v<T>, T, Real<T>>;

using HalfWidthBits = VectorOf<uint16_t, kVectorBytes / 2>::Type;

template <typename T>
DETOPS_INLINE Vec<LaneOf<T>> Load(const T* source) {
  if constexpr (std::is_arithmetic_v<T>) {
    Vec<T> value;
    std::memcpy(&value, source, sizeof value);
    return value;
  } else {
    HalfWidthBits bits;
    std::memcpy(&bits, source, sizeof bits);
#if defined(DETOPS_AVX512)
    if (std::is_same_v<T, Half>) return _mm512_maskz_cvtph_ps(0xffff, BitCast<__m256i>(bits));
#elif defined(DETOPS_AVX2)
    if (std::is_same_v<T, Half>) return _mm256_cvtph_ps(BitCast<__m128i>(bits));
    // GCC would widen each half apart.
    return WidenBits<Vec<float>>(
        T{}, BitCast<Vec<uint32_t>>(_mm256_cvtepu16_epi32(BitCast<__m128i>(bits))));
#endif
    return WidenBits<Vec<float>>(T{}, __builtin_convertvector(bits, Vec<uint32_t>));
  }
}

template <typename T>
DETOPS_INLINE Vec<double> LoadAsDoubles(const T* source) {
#ifdef DETOPS_AVX2  // GCC would convert each half apart.
  if constexpr (std::is_same_v<T, float>) return _mm256_cvtps_pd(_mm_loadu_ps(source));
#endif
  typename VectorOf<T, kLanes<double> * sizeof(T)>::Type given;
  std::memcpy(&given, source, sizeof given);
  return __builtin_convertvector(given, Vec<double>);
}

// The lanes as they lie in memory.
template <typename T>
DETOPS_INLINE auto Narrowed(Vec<LaneOf<T>> value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
#if defined(DETOPS_AVX512)
  } else if constexpr (std::is_same_v<T, Half>) {
    return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(DETOPS_AVX2)
  } else if constexpr (std::is_same_v<T, Half>) {
    return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto bits = BitCast<__m256i>(NarrowBits<Vec<uint32_t>>(T{}, value));
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
#endif
  } else {
    return __builtin_convertvector(NarrowBits<Vec<uint32_t>>(T{}, value), HalfWidthBits);
  }
}

template <typename T>
DETOPS_INLINE void Store(T* target, Vec<LaneOf<T>> value) {
  const auto narrowed = Narrowed<T>(value);
  std::memcpy(target, &narrowed, sizeof narrowed);
}

// Stores past the cache, to an aligned `target`. EndStreams() makes that visible to other threads.
template <typename T>
DETOPS_INLINE void Stream(T* target, Vec<LaneOf<T>> value) {
#ifdef DETOPS_X86
  if constexpr (std::is_arithmetic_v<T>) {
    return DETOPS_X86(stream_ps)(reinterpret_cast<float*>(target), BitCast<Vec<float>>(value));
  } else {
#if defined(DETOPS_AVX512)
    return _mm256_stream_si256(reinterpret_cast<__m256i*>(target),
                               BitCast<__m256i>(Narrowed<T>(value)));
#elif defined(DETOPS_AVX2)
    return _mm_stream_si128(reinterpret_cast<__m128i*>(target),
                            BitCast<__m128i>(Narrowed<T>(value)));
#endif
  }
#endif
  Store(target, value);
}

DETOPS_INLINE void EndStreams() {
#ifdef DETOPS_X86
  _mm_sfence();
#endif
}

#ifdef DETOPS_X86
// One instruction each, with the templates' own rule for NaN.
#ifdef DETOPS_AVX512
// The unmasked forms draw a false warning from GCC 12's header.
DETOPS_INLINE Vec<float> Min(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_min_ps(0xffff, a, b);
}
DETOPS_INLINE Vec<float> Max(Vec<float> a, Vec<float> b) {
  return _mm512_maskz_max_ps(0xffff, a, b);
}
#else
DETOPS_INLINE Vec<float> Min(Vec<float> a, Vec<float> b) { return DETOPS_X86(min_ps)(a, b); }
DETOPS_INLINE Vec<float> Max(Vec<float> a, Vec<float> b) { return DETOPS_X86(max_ps)(a, b); }
#endif
#endif

template <typename V>
DETOPS_INLINE auto EitherIsNan(V a, V b) {
#ifdef DETOPS_AVX2
  if constexpr (std::is_same_v<V, Vec<float>>) {
    return BitCast<Vec<int32_t>>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
  } else
#endif
    return (a != a) | (b != b);
}

// a * b + c. The build never fuses by itself, since that would move bin edges.
DETOPS_INLINE Vec<float> MulAdd(Vec<float> a, Vec<float> b, Vec<float> c) {
#if defined(DETOPS_NEON)
  return vfmaq_f32(c, a, b);
#elif defined(DETOPS_SSE2)
  return a * b + c;
#else
  return DETOPS_X86(fmadd_ps)(a, b, c);
#endif
}
DETOPS_INLINE Vec<double> MulAdd(Vec<double> a, Vec<double> b, Vec<double> c) { return a * b + c; }

// The lanes must be within the range of integers as wide.
template <typename V>
DETOPS_INLINE V Floor(V value) {
  const V whole = __builtin_convertvector(__builtin_convertvector(value, decltype(value < 0)), V);
  return whole > value ? whole - 1 : whole;
}

// A bit for each lane in which a comparison holds.
template <typename Mask>
DETOPS_INLINE uint32_t BitsOf(Mask mask) {
  if constexpr (sizeof(mask[0]) == 8) {
    uint32_t bits = 0;
    for (int lane = 0; lane < kLanes<int64_t>; ++lane) bits |= (mask[lane] & 1) << lane;
    return bits;
  }
#if defined(DETOPS_NEON)
  return vaddvq_u32(BitCast<uint32x4_t>(mask) & uint32x4_t{1, 2, 4, 8});
#elif defined(DETOPS_AVX512)
  return _mm512_movepi32_mask(BitCast<__m512i>(mask));
#else
  return DETOPS_X86(movemask_ps)(BitCast<Vec<float>>(mask));
#endif
}

template <typename Mask>
DETOPS_INLINE bool Any(Mask mask) {
  return BitsOf(mask) != 0;
}

// For a range-based for over the lanes in which a comparison holds, from the lowest.
class LanesWhere {
 public:
  DETOPS_INLINE explicit LanesWhere(Vec<int32_t> mask) : bits_(BitsOf(mask)) {}

  DETOPS_INLINE LanesWhere begin() const { return *this; }
  DETOPS_INLINE uint32_t end() const { return 0; }
  DETOPS_INLINE bool operator!=(uint32_t end) const { return bits_ != end; }
  DETOPS_INLINE int operator*() const { return __builtin_ctz(bits_); }
  DETOPS_INLINE void operator++() { bits_ &= bits_ - 1; }

 private:
  uint32_t bits_;
};

// The listed lanes of `a` followed by `b`.
template <size_t... kLane, typename V>
DETOPS_INLINE V Shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kLane...});
#endif
}

template <typename V>
struct VecPair {
  V first, second;
};

template <typename V, size_t... kLane>
DETOPS_INLINE VecPair<V> Deinterleave(V a, V b, std::index_sequence<kLane...>) {
  return {Shuffle<2 * kLane...>(a, b), Shuffle<2 * kLane + 1 ...>(a, b)};
}
template <typename V, size_t... kLane>
DETOPS_INLINE VecPair<V> Interleave(V a, V b, std::index_sequence<kLane...>) {
  constexpr size_t kCount = sizeof...(kLane);
  return {Shuffle<kLane / 2 + kLane % 2 * kCount...>(a, b),
          Shuffle<(kCount + kLane) / 2 + kLane % 2 * kCount...>(a, b)};
}

// The even and the odd lanes of `a` followed by `b`, and the inverse of that.
template <typename V>
DETOPS_INLINE VecPair<V> Deinterleave(V a, V b) {
  return Deinterleave(a, b, std::make_index_sequence<sizeof(V) / sizeof(a[0])>());
}
template <typename V>
DETOPS_INLINE VecPair<V> Interleave(V a, V b) {
  return Interleave(a, b, std::make_index_sequence<sizeof(V) / sizeof(a[0])>());
}

template <int kDistance, typename V, size_t... kLane>
DETOPS_INLINE V SwapLanes(V value, std::index_sequence<kLane...>) {
  return Shuffle<(kLane ^ kDistance)...>(value, value);
}

// Stores `count` lanes, fewer than 2 * kPiece, in pieces whose sizes are the bits of `count`.
template <int kPiece, typename T>
DETOPS_INLINE void StorePieces(T* target, Vec<LaneOf<T>> value, int64_t count) {
  if (count & kPiece) {
    const auto narrowed = Narrowed<T>(value);
    std::memcpy(static_cast<void*>(target), &narrowed, kPiece * sizeof(T));
    target += kPiece;
    value = SwapLanes<kPiece>(value, std::make_index_sequence<kLanes<LaneOf<T>>>());
  }
  if constexpr (kPiece > 1) StorePieces<kPiece / 2>(target, value, count);
}

// Stores the first `count` lanes, or all if there are no more than that. `count` is at least 0.
template <typename T>
DETOPS_INLINE void StoreFirst(T* target, Vec<LaneOf<T>> value, int64_t count) {
  constexpr int kAll = kLanes<LaneOf<T>>;
#if defined(DETOPS_AVX512) && !defined(DETOPS_ASAN)  // which would not see a masked store
  const auto mask = static_cast<__mmask16>((1 << Min<int64_t>(count, kAll)) - 1);
  if constexpr (std::is_same_v<T, float>) return _mm512_mask_storeu_ps(target, mask, value);
#endif
  if (count >= kAll) return Store(target, value);
  StorePieces<kAll / 2>(target, value, count);
}

// Combines all lanes, and leaves the result in each.
template <int kDistance = 1, typename V, typename Combine>
DETOPS_INLINE V AcrossLanes(V value, Combine combine) {
  constexpr int kCount = sizeof(V) / sizeof(value[0]);
  if constexpr (kDistance < kCount) {
    const V other = SwapLanes<kDistance>(value, std::make_index_sequence<kCount>());
    return AcrossLanes<2 * kDistance>(combine(value, other), combine);
  } else {
    return value;
  }
}

struct Plus {
  template <typename V>
  DETOPS_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};
struct Smaller {
  template <typename V>
  DETOPS_INLINE V operator()(V a, V b) const {
    return Min(a, b);
  }
};
struct Larger {
  template <typename V>
  DETOPS_INLINE V operator()(V a, V b) const {
    return Max(a, b);
  }
};

template <typename V>
DETOPS_INLINE auto SumOfLanes(V value) {
  return AcrossLanes(value, Plus())[0];
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
