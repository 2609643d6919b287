// Reading and writing a tensor's rows of channels by whole vectors.
#pragma once

#include "cc/simd/channel_block.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Reads like a VecArray, but loads each vector where it is used, which leaves registers for sums.
template <typename T>
struct VecArrayInMemory {
  const T* first;

  DETOPS_INLINE Vec<Real<T>> operator[](int index) const {
    return Load(first + index * kLanes<Real<T>>);
  }
};

// Reads whole vectors from a tensor whatever its channel count. Lanes past the wanted channels
// hold the elements that follow; near the tensor's end they come from a padded copy, and past the
// end they are zeros.
template <typename T>
class Reader {
 public:
  // How many elements at the end are read from the copy.
  static constexpr int64_t kReach = kMaxBlockVectors * kLanes<Real<T>>;

  Reader(const T* data, int64_t size) : data_(data), direct_(Max<int64_t>(size - kReach, 0)) {
    std::copy(data + direct_, data + size, tail_);
  }
  template <int kRank>
  explicit Reader(const In<T, kRank>& view) : Reader(view.data, view.size()) {}

  DETOPS_INLINE Vec<Real<T>> Vector(int64_t offset) const { return Load(At(offset)); }

  // Whether a block of channels at `offset` can be read in place, and not from the padded copy.
  DETOPS_INLINE bool IsDirect(int64_t offset) const { return offset < direct_; }

  template <int kVectors>
  DETOPS_INLINE VecArrayInMemory<T> Direct(int64_t row, ChannelBlock<kVectors> channels) const {
    return {data_ + row + channels.first};
  }

  template <int kVectors>
  DETOPS_INLINE VecArray<Real<T>, kVectors> Read(int64_t row,
                                                 ChannelBlock<kVectors> channels) const {
    const VecArrayInMemory<T> source = {At(row + channels.first)};
    VecArray<Real<T>, kVectors> block;
    for (int v = 0; v < kVectors; ++v) block[v] = source[v];
    return block;
  }

  // For jumps that the hardware does not foresee. `offset` may be past the end.
  DETOPS_INLINE void Prefetch(int64_t offset) const {
    __builtin_prefetch(data_ + Min(offset, direct_));
  }

  // The same for a block of channels, and only as far as the second-level cache.
  template <int kVectors>
  DETOPS_INLINE void Prefetch(int64_t row, ChannelBlock<kVectors> channels) const {
    const T* first = data_ + Min(row + channels.first, direct_);
    for (int at = 0; at < kVectors * kLanes<Real<T>>; at += kCacheLine / sizeof(T)) {
      __builtin_prefetch(first + at, 0, 2);
    }
  }

 private:
  DETOPS_INLINE const T* At(int64_t offset) const {
    if (__builtin_expect(IsDirect(offset), 1)) return data_ + offset;
    return tail_ + Min(offset - direct_, kReach);
  }

  const T* data_;
  int64_t direct_;
  T tail_[2 * kReach] = {};
};

// An output that cannot stay in the cache is written with streaming stores, which spare reading
// each line first and leave the cache to the inputs. Server CPUs have 1 to 4 MiB of last-level
// cache for each core, so this is the most that two cores can count on.
constexpr size_t kMinStreamedBytes = 8 << 20;

template <typename T, int kRank>
bool ExceedsCache(const View<T, kRank>& view) {
  return view.size() * sizeof(T) >= kMinStreamedBytes;
}

// Writes `size` values from `offset` on, and may read a vector past them. EndStreams() must follow.
template <typename T, int kRank>
void WriteRun(const Out<T, kRank>& tensor, int64_t offset, const Real<T>* values, int64_t size) {
  constexpr int64_t kStep = kLanes<Real<T>>;
  T* target = tensor.data + offset;
  int64_t at = 0;
  if (ExceedsCache(tensor)) {
    RecordUse(FastPath::kStreamingStores);
    at = Min<int64_t>(-reinterpret_cast<uintptr_t>(target) / sizeof(T) % kStep, size);
    StoreFirst(target, Load(values), at);
    for (; at + kStep <= size; at += kStep) Stream(target + at, Load(values + at));
  }
  for (; at < size; at += kStep) StoreFirst(target + at, Load(values + at), size - at);
}

// Writes rows of a tensor, from one task. Streaming stores need rows of whole cache lines.
template <typename T>
class Writer {
 public:
  template <int kRank>
  Writer(const Out<T, kRank>& view, int64_t row_size)
      : data_(view.data),
        streams_(ExceedsCache(view) && row_size * sizeof(T) % kCacheLine == 0 &&
                 reinterpret_cast<uintptr_t>(data_) % kCacheLine == 0) {
    if (streams_) RecordUse(FastPath::kStreamingStores);
  }
  Writer(const Writer&) = delete;
  ~Writer() {
    if (streams_) EndStreams();
  }

  template <int kVectors>
  DETOPS_INLINE void Write(int64_t row, ChannelBlock<kVectors> channels,
                           const VecArray<Real<T>, kVectors>& block) const {
    constexpr int kStep = kLanes<Real<T>>, kLast = kVectors - 1;
    T* target = data_ + row + channels.first;
    if (streams_) {
      for (int v = 0; v < kVectors; ++v) Stream(target + v * kStep, block[v]);
    } else {
      for (int v = 0; v < kLast; ++v) Store(target + v * kStep, block[v]);
      StoreFirst(target + kLast * kStep, block[kLast], channels.count - kLast * kStep);
    }
  }

 private:
  T* data_;
  bool streams_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
