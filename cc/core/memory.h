// Scratch memory for CPU kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace detops {

constexpr size_t kCacheLine = 64;

// For memory that is about to be written. The allocator maps large blocks afresh on each call, and
// faulting them in by small pages takes longer than a kernel's work: with glibc's default settings,
// this makes roi_align 3.5x as fast at batch 8.
void PreferHugePages(void* memory, size_t bytes);

struct FreeScratch {
  void operator()(void* memory) const;
};
void* AllocateScratch(int64_t count, size_t element_size);

// Uninitialised, and aligned to a cache line.
template <typename T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : memory_(static_cast<T*>(AllocateScratch(count, sizeof(T)))) {}

  T* data() const { return memory_.get(); }
  T& operator[](int64_t index) const { return memory_.get()[index]; }

 private:
  std::unique_ptr<T, FreeScratch> memory_;
};

}  // namespace detops
