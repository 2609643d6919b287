// The interface of gpu.h on the host, for tests: threads run one at a time, in shuffled order.
#pragma once

#include <numeric>
#include <random>

#include "cc/gpu/base.h"

#define DETOPS_DEVICE

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
void AtomicAdd(T* target, T value) {
  *target += value;
}
template <typename R>
void AtomicAdd(Pack<R>* target, Pack<R> pack) {
  for (int i = 0; i < kPack; ++i) (*target)[i] += pack[i];
}
inline void AtomicMin(int32_t* target, int32_t value) { *target = Min(*target, value); }
inline void AtomicMax(int32_t* target, int32_t value) { *target = Max(*target, value); }
inline void AtomicOr(uint32_t* target, uint32_t bits) { *target |= bits; }
inline void AtomicXor(uint32_t* target, uint32_t bits) { *target ^= bits; }
inline int32_t AtomicCompareAndSwap(int32_t* target, int32_t expected, int32_t value) {
  return *target == expected ? std::exchange(*target, value) : *target;
}
inline int CountBits(uint32_t bits) { return __builtin_popcount(bits); }

class Block {
 public:
  explicit Block(std::mt19937_64* random) : random_(random) {}

  template <typename Body>
  void ForEach(int64_t count, Body body) const {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), *random_);
    for (int64_t index : order) body(index);
  }

  template <typename Body>
  void Once(Body body) const {
    body();
  }

  template <typename Key>
  uint64_t Max(int64_t count, Key key) const {
    uint64_t largest = 0;
    ForEach(count, [&](int64_t index) { largest = std::max<uint64_t>(largest, key(index)); });
    return largest;
  }

  template <typename Key>
  auto Min(int64_t count, Key key) const {
    decltype(key(0)) least;
    ForEach(count, [&](int64_t index) { least = std::min(least, key(index)); });
    return least;
  }

  template <typename Term>
  uint64_t Sum(int64_t count, Term term) const {
    uint64_t sum = 0;
    ForEach(count, [&](int64_t index) { sum += term(index); });
    return sum;
  }

 private:
  std::mt19937_64* random_;
};

class Gpu : public GpuBase {
 public:
  explicit Gpu(const Context& context) : GpuBase(context), random_(context.seed) {}

  template <typename Body>
  void ForEach(int64_t rows, int64_t cols, Body body) const {
    Block(&random_).ForEach(rows * cols, [&](int64_t index) { body(index / cols, index % cols); });
  }

  template <typename Part, typename Finish>
  void SumLanes(int64_t count, Part part, Finish finish) const {
    ForEach(count, 1, [&](int64_t item, int64_t) {
      auto sum = part(item, 0);
      for (int lane = 1; lane < kSumLanes; ++lane) AtomicAdd(&sum, part(item, lane));
      finish(item, sum);
    });
  }

  template <typename Shared, typename Body>
  void ForEachBlock(int64_t count, Body body) const {
    ForEach(count, 1, [&](int64_t index, int64_t) {
      Shared shared;
      Fill(&shared, 1, 0xCD);  // real shared memory starts as junk too
      body(Block(&random_), shared, index);
    });
  }

  template <typename T>
  void Fill(T* target, int64_t count, int byte) const {
    if (count > 0) std::memset(static_cast<void*>(target), byte, count * sizeof(T));
  }

  template <typename Key>
  void SortPairs(const Key* keys, Key* sorted_keys, const int32_t* values, int32_t* sorted_values,
                 int64_t count, int key_bits = 8 * sizeof(Key)) const {
    const Key mask = ~Key{0} >> (8 * sizeof(Key) - key_bits);
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return (keys[a] & mask) < (keys[b] & mask); });
    for (int64_t i = 0; i < count; ++i) {
      sorted_keys[i] = keys[order[i]];
      sorted_values[i] = values[order[i]];
    }
  }

  void ExclusiveSum(int32_t* values, int64_t count) const {
    int32_t sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += std::exchange(values[i], sum);
  }

 private:
  mutable std::mt19937_64 random_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
