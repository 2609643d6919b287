// Row-major tensor views, and arithmetic on sizes that a graph may not know yet.
#pragma once

#include <cstdint>
#include <ostream>

#include "cc/core/error.h"
#include "cc/core/types.h"

namespace detops {

constexpr int64_t kUnknown = -1;

constexpr bool Known(int64_t size) { return size != kUnknown; }
constexpr bool Agree(int64_t a, int64_t b) { return !Known(a) || !Known(b) || a == b; }
constexpr int64_t Either(int64_t a, int64_t b) { return Known(a) ? a : b; }
constexpr int64_t Times(int64_t a, int64_t b) { return Known(a) && Known(b) ? a * b : kUnknown; }
constexpr int64_t Over(int64_t a, int64_t b) { return Known(a) && Known(b) ? a / b : kUnknown; }

template <int kRank>
struct Dims {
  int64_t sizes[kRank];

  DETOPS_HOST_DEVICE int64_t operator[](int axis) const { return sizes[axis]; }

  friend std::ostream& operator<<(std::ostream& out, const Dims& dims) {
    for (int axis = 0; axis < kRank; ++axis) {
      out << (axis ? ", " : "(") << (Known(dims[axis]) ? std::to_string(dims[axis]) : "?");
    }
    return out << (kRank == 1 ? ",)" : ")");
  }
};

template <typename T, int kViewRank>
struct View {
  using Element = T;
  static constexpr int kRank = kViewRank;

  T* data;
  Dims<kRank> shape;

  DETOPS_HOST_DEVICE T& operator[](int64_t offset) const { return data[offset]; }

  DETOPS_HOST_DEVICE int64_t size() const {
    int64_t elements = 1;
    for (int axis = 0; axis < kRank; ++axis) elements *= shape[axis];
    return elements;
  }
};

template <typename T, int kRank>
using In = View<const T, kRank>;
template <typename T, int kRank>
using Out = View<T, kRank>;

template <int kRank>
void RequireShape(const char* name, const Dims<kRank>& shape, const Dims<kRank>& expected,
                  const char* axes) {
  for (int axis = 0; axis < kRank; ++axis) {
    Require(Agree(shape[axis], expected[axis]), "`", name, "` must have shape ", axes, " = ",
            expected, ", but its shape is ", shape, ".");
  }
}

inline void RequireBetween(const char* name, int64_t value, int64_t least, int64_t most) {
  Require(least <= value && value <= most, "`", name, "` must be from ", least, " to the limit of ",
          most, ", but it is ", value, ".");
}

// Float32 coordinates tell 2^24 cells (or images) apart, and a cell's number is an int32.
inline void RequireMap(const Dims<4>& features) {
  constexpr int64_t kMaxSide = int64_t{1} << 24;
  Require(features[0] <= kMaxSide && features[1] <= kMaxSide && features[2] <= kMaxSide &&
              features[3] <= kMaxSide && Times(features[1], features[2]) <= INT32_MAX,
          "`features` is past the limit of 2^24 on each axis and 2^31 - 1 cells an image: its ",
          "shape is ", features, ".");
}

}  // namespace detops
