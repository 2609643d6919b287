// From a position to the lattice simplex around it. V is R, or a vector with a point in each lane.
#pragma once

#include "cc/ops/lattice/op.h"

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int kMaxCorners = kMaxLatticeDims + 1;

// On the CPU, fewer points than this take less time than waking a thread.
constexpr int64_t kLeastPointsPerTask = 2048;

// `base` and `rank` hold whole numbers; Coordinate() makes the corners of them.
template <typename V>
struct Simplex {
  V base[kMaxCorners], rank[kMaxCorners], weight[kMaxCorners];
};

// One of a corner's dims + 1 coordinates. They sum to 0, so the first `dims` identify a vertex.
template <typename I>
DETOPS_INLINE I Coordinate(I base, I rank, int corner, int dims) {
  return rank > dims - corner ? base + (corner - dims - 1) : base + corner;
}

// What a step forward along lattice axis `axis` adds to coordinate `k`.
DETOPS_INLINE int Step(int axis, int k, int dims) { return k == axis ? -dims : 1; }

template <typename R>
DETOPS_INLINE bool InRange(R position) {
  return position >= -kMaxPosition && position <= kMaxPosition;
}

// Makes the filter's output comparable from one number of dimensions to another.
template <typename R>
R SliceGain(int64_t dims) {
  return 1 / (1 + std::ldexp(R{1}, -static_cast<int>(dims)));
}

template <typename R>
struct Embedding {
  explicit Embedding(int64_t dimensions) : dims(static_cast<int>(dimensions)) {
    // The blur then has a standard deviation of 1 in the positions' units.
    const auto stretch = static_cast<float>((dims + 1) * std::sqrt(2.0 / 3));
    for (int k = 0; k < dims; ++k) {
      scales[k] = static_cast<float>(stretch / std::sqrt((k + 1.0) * (k + 2)));
    }
  }

  // No vertex around positions up to `largest`, nor a neighbour of one, has a larger coordinate.
  double Reach(R largest) const {
    double most = 0, tail = 0;
    for (int k = dims; k > 0; --k) {
      most = Max(most, tail + k * scales[k - 1]);
      tail += scales[k - 1];
    }
    // Rounding, the move back into the plane, a corner and a step each add up to dims + 1.
    return 1.001 * largest * Max(most, tail) + 4 * (dims + 1);
  }

  template <typename V>
  DETOPS_INLINE void Enclose(const V* position, Simplex<V>& simplex) const {
    const R corners = static_cast<R>(dims + 1), inverse = 1 / corners;
    const V zero{}, one = zero + 1;
    // Adding and removing this rounds to the nearest whole number, halves to even.
    const R rounder = static_cast<R>(sizeof(R) == 8 ? 0x1.8p52 : 0x1.8p23);

    // Lift into the plane where coordinates sum to 0, and find the nearest multiples of `corners`.
    V lifted[kMaxCorners], rest[kMaxCorners], tail = zero, excess = zero;
    for (int k = dims; k > 0; --k) {
      const V scaled = position[k - 1] * scales[k - 1];
      lifted[k] = tail - static_cast<R>(k) * scaled;
      tail += scaled;
    }
    lifted[0] = tail;
    for (int k = 0; k <= dims; ++k) {
      const V multiple = (lifted[k] * inverse + rounder) - rounder;
      simplex.base[k] = multiple * corners;
      rest[k] = lifted[k] - simplex.base[k];
      excess += multiple;
    }

    // Rank the remainders, and move the base back into the plane if rounding took it out.
    for (int k = 0; k <= dims; ++k) {
      V rank = excess;
      for (int l = 0; l < k; ++l) rank += rest[l] >= rest[k] ? one : zero;
      for (int l = k + 1; l <= dims; ++l) rank += rest[l] > rest[k] ? one : zero;
      const V wrap = (rank < 0 ? one : zero) - (rank >= corners ? one : zero);
      simplex.rank[k] = rank + wrap * corners;
      simplex.base[k] += wrap * corners;
    }

    // The barycentric weights are the gaps between the remainders, in the order of their ranks.
    for (int k = 0; k <= dims; ++k) rest[k] = (lifted[k] - simplex.base[k]) * inverse;
    V previous = zero, lowest = zero;
    for (int corner = 0; corner <= dims; ++corner) {
      V current = zero;
      for (int k = 0; k <= dims; ++k) {
        current = simplex.rank[k] == static_cast<R>(dims - corner) ? rest[k] : current;
      }
      if (corner == 0) lowest = current;
      simplex.weight[corner] = current - previous;
      previous = current;
    }
    simplex.weight[0] = lowest + (1 - previous);
  }

  // From the gradient of the weights to that of the position, within the same simplex.
  template <typename V>
  DETOPS_INLINE void PullBack(const Simplex<V>& simplex, const V* weight_grad,
                              V* position_grad) const {
    V head{};
    for (int k = 0; k <= dims; ++k) {
      V lifted{};
      for (int corner = 0; corner <= dims; ++corner) {
        const V gap = weight_grad[corner] - weight_grad[corner == dims ? 0 : corner + 1];
        lifted = simplex.rank[k] == static_cast<R>(dims - corner) ? gap : lifted;
      }
      lifted /= static_cast<R>(dims + 1);
      if (k > 0) position_grad[k - 1] = scales[k - 1] * (head - static_cast<R>(k) * lifted);
      head += lifted;
    }
  }

  int dims;
  R scales[kMaxLatticeDims] = {};
};

// Folds one more word of a vertex's coordinates into its hash, whose high bits are the good ones.
DETOPS_INLINE uint64_t Mix(uint64_t hash, uint64_t word) {
  return (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15u;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
