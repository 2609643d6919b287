// The sort and the scan of cuda.h.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cc/gpu/cuda.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// CUB's algorithms are called twice: first to learn how much storage they need.
template <typename Algorithm>
void Gpu::WithStorage(Algorithm algorithm) const {
  size_t bytes = 0;
  Check(algorithm(nullptr, bytes));
  Check(algorithm(Scratch<char>(static_cast<int64_t>(bytes)), bytes));
}

template <typename Key>
void Gpu::SortPairs(const Key* keys, Key* sorted_keys, const int32_t* values,
                    int32_t* sorted_values, int64_t count, int key_bits) const {
  WithStorage([&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, values, sorted_values,
                                           static_cast<int>(count), 0, key_bits, stream());
  });
}

template void Gpu::SortPairs(const uint32_t*, uint32_t*, const int32_t*, int32_t*, int64_t,
                             int) const;
template void Gpu::SortPairs(const uint64_t*, uint64_t*, const int32_t*, int32_t*, int64_t,
                             int) const;

void Gpu::ExclusiveSum(int32_t* values, int64_t count) const {
  WithStorage([&](void* storage, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, static_cast<int>(count),
                                         stream());
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
