#include "cc/core/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "cc/core/error.h"

namespace detops {
namespace {

// A block of kLarge bytes holds a whole huge page wherever it starts.
constexpr size_t kHugePage = 2 << 20, kLarge = 2 * kHugePage;

}  // namespace

void PreferHugePages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= kLarge && std::align(kHugePage, kHugePage, memory, bytes)) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

void* AllocateScratch(int64_t count, size_t element_size) {
  const double bytes = static_cast<double>(count) * static_cast<double>(element_size);
  const size_t alignment = bytes >= kLarge ? kHugePage : kCacheLine;
  void* memory = nullptr;
  if (bytes > 0x1p46 || posix_memalign(&memory, alignment, static_cast<size_t>(bytes)) != 0) {
    OutOfMemory(bytes);
  }
  PreferHugePages(memory, static_cast<size_t>(bytes));
  return memory;
}

void FreeScratch::operator()(void* memory) const { std::free(memory); }

}  // namespace detops
