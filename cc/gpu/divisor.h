// Division by a size that is fixed for a launch. A GPU has no instruction for it, and the routine
// that stands in costs more than many a thread's whole work.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Division {
  int64_t quotient, remainder;
};

class Divisor {
 public:
  // 0 is allowed, as long as nothing is divided by it.
  explicit Divisor(int64_t size) : size_(size), reciprocal_(size > 0 ? UINT64_MAX / size : 0) {}

  // `value` is not negative. The product is the quotient, or one less.
  DETOPS_INLINE Division Divide(int64_t value) const {
#ifdef __CUDA_ARCH__
    const auto low = static_cast<int64_t>(__umul64hi(value, reciprocal_));
#else
    const auto low = static_cast<int64_t>(static_cast<__uint128_t>(value) * reciprocal_ >> 64);
#endif
    const int64_t rest = value - low * size_;
    return rest < size_ ? Division{low, rest} : Division{low + 1, rest - size_};
  }

 private:
  int64_t size_;
  uint64_t reciprocal_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
