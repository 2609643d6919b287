// What the real and the emulated GPU have in common.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kPack = 4;
constexpr int kSumLanes = 8;

// The channels that one thread handles; one load or store where they are aligned.
template <typename T>
struct alignas(sizeof(T) < 4 ? 8 : 16) Pack {
  T values[kPack];

  DETOPS_INLINE T& operator[](int index) { return values[index]; }
  DETOPS_INLINE const T& operator[](int index) const { return values[index]; }
};

// What Block::Min compares: by value, and then by index. The default stands for none.
template <typename R>
struct Ranked {
  R value = INFINITY;
  int32_t index = INT32_MAX;

  DETOPS_INLINE bool is_none() const { return index == INT32_MAX; }
  DETOPS_INLINE bool operator<(const Ranked& other) const {
    return (value < other.value) | ((value == other.value) & (index < other.index));
  }
};

class GpuBase {
 public:
  explicit GpuBase(const Context& context) : context_(context) {}

  const Context& context() const { return context_; }
  bool deterministic() const { return context_.deterministic; }

  // Uninitialised, and valid until the op's work on the stream has ended.
  template <typename T>
  T* Scratch(int64_t count) const {
    const double bytes = static_cast<double>(Max<int64_t>(count, 1)) * sizeof(T);
    void* memory = bytes < 0x1p46 ? context_.allocate(static_cast<size_t>(bytes)) : nullptr;
    if (!memory) OutOfMemory(bytes);
    return static_cast<T*>(memory);
  }

 protected:
  const Context& context_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
