// Reading and writing channels-last rows, a pack of channels to a thread.
#pragma once

#include "cc/gpu/gpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A tensor as rows of `channels` elements, each starting at a multiple of `stride`.
template <typename T>
struct Rows {
  using Element = std::remove_const_t<T>;
  using R = Real<Element>;

  T* data;
  int64_t channels;
  bool aligned;  // every pack can move as one

  DETOPS_INLINE Rows(T* data, int64_t channels) : Rows(data, channels, channels) {}
  // A longer stride is padding, which packs may read and write.
  DETOPS_INLINE Rows(T* data, int64_t channels, int64_t stride)
      : data(data),
        channels(channels),
        aligned(stride % kPack == 0 &&
                reinterpret_cast<uintptr_t>(data) % alignof(Pack<Element>) == 0) {}

  DETOPS_INLINE int64_t packs() const { return CeilDiv(channels, kPack); }
  DETOPS_INLINE bool Has(int64_t pack, int i) const { return pack * kPack + i < channels; }

  // `row` is the offset of the row's first element.
  DETOPS_INLINE Pack<R> Read(int64_t row, int64_t pack) const {
    const T* source = data + row + pack * kPack;
    Pack<Element> stored{};
    if (aligned) {
      stored = *reinterpret_cast<const Pack<Element>*>(source);
    } else {
      for (int i = 0; i < kPack; ++i) {
        if (Has(pack, i)) stored[i] = source[i];
      }
    }
    return {Widen(stored[0]), Widen(stored[1]), Widen(stored[2]), Widen(stored[3])};
  }

  DETOPS_INLINE void Write(int64_t row, int64_t pack, const Pack<R>& values) const {
    T* target = data + row + pack * kPack;
    Pack<T> stored;
    for (int i = 0; i < kPack; ++i) stored[i] = Narrow<T>(values[i]);
    if (aligned) {
      *reinterpret_cast<Pack<T>*>(target) = stored;
    } else {
      for (int i = 0; i < kPack; ++i) {
        if (Has(pack, i)) target[i] = stored[i];
      }
    }
  }
};

template <typename R>
DETOPS_INLINE Pack<R> NanPack() {
  return {NAN, NAN, NAN, NAN};
}

template <typename R>
DETOPS_INLINE Pack<R> Scaled(R weight, const Pack<R>& pack) {
  return {weight * pack[0], weight * pack[1], weight * pack[2], weight * pack[3]};
}

// sum + weight * pack. The build never fuses by itself, since that would move bin edges.
template <typename R>
DETOPS_INLINE Pack<R> MulAdd(R weight, const Pack<R>& pack, Pack<R> sum) {
  for (int i = 0; i < kPack; ++i) sum[i] = std::fma(weight, pack[i], sum[i]);
  return sum;
}

template <typename R>
DETOPS_INLINE R Dot(const Pack<R>& a, const Pack<R>& b) {
  R sum = 0;
  for (int i = 0; i < kPack; ++i) sum = std::fma(a[i], b[i], sum);
  return sum;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
