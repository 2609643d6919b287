// Which cells a point of deformable attention reads, and with what weights.
//
// V is a real number, or on the CPU a vector that holds a point in each lane.
#pragma once

#include "cc/ops/deformable_attention/op.h"

#include "cc/core/numeric.h"
#if !defined(__CUDACC__) && !defined(DETOPS_EMULATED)
#include "cc/simd/vec.h"  // the templates below must see its Floor
#endif

namespace detops {
inline namespace DETOPS_BACKEND {

// A row of `levels`. All zeros is a level without cells.
template <typename V>
struct alignas(sizeof(V)) AttentionLevel {
  V first_cell, height, width;
};

// Whether a row of `levels` lies within `cells` cells.
DETOPS_INLINE bool LevelFits(const int64_t* row, int64_t cells) {
  for (int n = 0; n < 3; ++n) {
    if (row[n] < 0 || row[n] > cells) return false;
  }
  return row[0] + row[1] * row[2] <= cells;
}

// The four cells around a point are its corners: top left, top right, bottom left, bottom right.
constexpr int kCorners = 4;

template <typename V>
class AttentionPoint {
 public:
  DETOPS_INLINE AttentionPoint(const AttentionLevel<V>& level, V x, V y, V weight)
      : level_(level),
        y_(y, level.height),
        x_(x, level.width),
        weight_(weight),
        nan_if_bad_((x - x) + (y - y) + (weight - weight)) {}

  // The other corners count as 0.
  DETOPS_INLINE auto IsOnMap(int corner) const {
    const V y = y_.Cell(corner / 2), x = x_.Cell(corner % 2);
    return (y >= 0) & (y < level_.height) & (x >= 0) & (x < level_.width);
  }
  DETOPS_INLINE V Cell(int corner) const {
    return level_.first_cell + (y_.Cell(corner / 2) * level_.width + x_.Cell(corner % 2));
  }
  DETOPS_INLINE V Weight(int corner) const {
    return weight_ * y_.Weight(corner / 2) * x_.Weight(corner % 2);
  }

  // 0, or NaN if the location or the weight is not finite. It is added to the point's results.
  DETOPS_INLINE V nan_if_bad() const { return nan_if_bad_; }

  struct Gradients {
    V x, y, weight;
  };

  // `dots` has each corner's dot product with the output's gradient, and 0 off the map.
  template <typename Dots>
  DETOPS_INLINE Gradients Differentiate(const Dots& dots) const {
    const V top = x_.Mix(dots[0], dots[1]), bottom = x_.Mix(dots[2], dots[3]);
    return {weight_ * level_.width * y_.Mix(dots[1] - dots[0], dots[3] - dots[2]) + nan_if_bad_,
            weight_ * level_.height * (bottom - top) + nan_if_bad_,
            y_.Mix(top, bottom) + nan_if_bad_};
  }

 private:
  // The two cells, sides 0 and 1, between which the point lies along one axis. Cell n covers the
  // locations from n / size to (n + 1) / size, and has its value at their middle.
  struct Interval {
    DETOPS_INLINE Interval(V location, V size) {
      // At either bound both cells are off the map already. NaN gives the lower one.
      const V position = Clamp(location * size - 0.5f, V{} - 2, size);
      low = Floor(position);
      fraction = position - low;
    }

    DETOPS_INLINE V Cell(int side) const { return side ? low + 1 : low; }
    DETOPS_INLINE V Weight(int side) const { return side ? fraction : 1 - fraction; }
    DETOPS_INLINE V Mix(V first, V second) const { return Weight(0) * first + Weight(1) * second; }

    V low, fraction;
  };

  AttentionLevel<V> level_;
  Interval y_, x_;
  V weight_, nan_if_bad_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
