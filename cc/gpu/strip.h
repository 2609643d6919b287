// A strip is the packs of one row that a thread takes. They share the cost of finding the row, and
// their loads are in flight together.
#pragma once

#include "cc/gpu/pack.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Strip {
  static constexpr int kPacks = 4;

  // kSumLanes apart, so that neighbouring threads read neighbouring memory.
  int32_t first, end;

  // visit(n, pack) for the strip's n-th pack. Unrolled, so that arrays over n stay in registers.
  template <typename Visit>
  DETOPS_DEVICE void ForEach(Visit visit) const {
    DETOPS_UNROLL
    for (int n = 0; n < kPacks; ++n) {
      if (n == 0 || first + n * kSumLanes < end) visit(n, first + n * kSumLanes);
    }
  }
};

// Deals the strips of a table to threads. A block gets the same channels of neighbouring rows,
// which mostly read the same cells of a map.
class Strips {
 public:
  struct Share {
    int64_t row;
    Strip strip;
  };

  Strips(int64_t rows, int64_t packs) : rows_(rows), packs_(packs), by_rows_(rows) {}

  // The extent of the launch.
  int64_t lines() const { return rows_ * CeilDiv(packs_, kSlice); }
  int64_t lanes() const { return Min<int64_t>(packs_, kSumLanes); }

  DETOPS_DEVICE Share At(int64_t line, int64_t lane) const {
    const auto [slice, row] = by_rows_.Divide(line);
    return {row, {static_cast<int32_t>(slice * kSlice + lane), static_cast<int32_t>(packs_)}};
  }

 private:
  static constexpr int64_t kSlice = Strip::kPacks * kSumLanes;

  int64_t rows_, packs_;
  Divisor by_rows_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
