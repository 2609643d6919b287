// Numbers lattice vertices in the order in which they are first seen, on the CPU.
#pragma once

#include "cc/ops/lattice/simplex.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Coordinates share 32-bit fields as far as their range allows. A field is the sum of its shifted
// coordinates, so the key of a sum is the sum of the keys.
class Packing {
 public:
  // For coordinates from -reach to reach, which take the bits of `reach` and one for the sign.
  Packing(int dims, double reach) : dims_(dims), bits_(std::ilogb(reach) + 2) {}

  int fields() const { return FieldOf(dims_ - 1) + 1; }
  int FieldOf(int k) const { return k / (32 / bits_); }
  int ShiftOf(int k) const { return k % (32 / bits_) * bits_; }

 private:
  int dims_, bits_;
};

// A vertex's packed coordinates, padded with zeros to whole words.
template <int kWidth>
struct Key {
  uint32_t fields[kWidth];

  DETOPS_INLINE uint64_t Word(int index) const {
    uint64_t word;
    std::memcpy(&word, fields + 2 * index, sizeof word);
    return word;
  }
  DETOPS_INLINE uint64_t Hash() const {
    uint64_t hash = 0;
    for (int w = 0; w < kWidth / 2; ++w) hash = Mix(hash, Word(w));
    return Mix(hash, 0);
  }
  DETOPS_INLINE bool operator==(const Key& other) const {
    uint64_t difference = 0;
    for (int w = 0; w < kWidth / 2; ++w) difference |= Word(w) ^ other.Word(w);
    return difference == 0;
  }
};

// Open addressing, at most a quarter full so that the first probe mostly settles it.
template <int kWidth>
class VertexSet {
 public:
  int32_t size() const { return static_cast<int32_t>(keys_.size()); }
  const Key<kWidth>& operator[](int64_t vertex) const { return keys_[vertex]; }

  // -1 if absent.
  DETOPS_INLINE int32_t Find(const Key<kWidth>& key) const { return slots_[SlotOf(key)]; }

  DETOPS_INLINE int32_t Insert(const Key<kWidth>& key) {
    const size_t slot = SlotOf(key);
    return __builtin_expect(slots_[slot] >= 0, 1) ? slots_[slot] : Add(key);
  }

 private:
  static constexpr int kFirstBits = 10;

  DETOPS_INLINE size_t SlotOf(const Key<kWidth>& key) const {
    size_t slot = key.Hash() >> shift_;
    while (slots_[slot] >= 0 && !(keys_[slots_[slot]] == key)) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  [[gnu::noinline]] int32_t Add(Key<kWidth> key) {
    keys_.push_back(key);
    slots_[SlotOf(key)] = size() - 1;
    if (4 * keys_.size() > slots_.size()) {
      --shift_;
      slots_.assign(2 * slots_.size(), -1);
      for (int32_t vertex = 0; vertex < size(); ++vertex) slots_[SlotOf(keys_[vertex])] = vertex;
    }
    return size() - 1;
  }

  std::vector<Key<kWidth>> keys_;
  std::vector<int32_t> slots_ = std::vector<int32_t>(size_t{1} << kFirstBits, -1);
  int shift_ = 64 - kFirstBits;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
