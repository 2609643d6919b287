// Fills memory a little at a time, so that the writes overlap with a loop's other work.
#pragma once

#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Its destructor writes whatever Advance() has not reached.
template <typename E>
class Filler {
 public:
  DETOPS_INLINE Filler(E* first, int64_t count, E value) : value_(value), end_(first + count) {
    const int64_t before_line = -reinterpret_cast<uintptr_t>(first) % kCacheLine / sizeof(E);
    next_ = std::fill_n(first, Min(before_line, count), value);
  }
  Filler(const Filler&) = delete;
  DETOPS_INLINE ~Filler() { std::fill(next_, end_, value_); }

  // `count` is a whole number of vectors.
  DETOPS_INLINE void Advance(int64_t count) {
    if (end_ - next_ < count) return;
    for (int64_t n = 0; n < count; n += kLanes<E>) Store(next_ + n, Broadcast(value_));
    next_ += count;
  }

 private:
  const E value_;
  E *next_, *end_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
