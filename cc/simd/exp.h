// The exponential function on vectors.
#pragma once

#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Within 3e-7 of e^x, relatively. Gives 0 below about -87.7, infinity above 88.4, and keeps NaN.
DETOPS_INLINE Vec<float> Exp(Vec<float> x) {
  x = Min(Broadcast(89.0f), Max(Broadcast(-88.0f), x));
  // e^x = 2^n e^r. Adding the constant rounds x / ln 2 and leaves n + 127 in the low bits.
  const Vec<float> rounder = Broadcast(0x1.8p23f + 127);
  const Vec<float> biased = MulAdd(x, Broadcast(1.44269504f), rounder), n = biased - rounder;
  // ln 2 comes in two parts; the first is short, so its product with n is exact.
  const Vec<float> r =
      MulAdd(n, Broadcast(-1.42860677e-6f), MulAdd(n, Broadcast(-0x1.62e4p-1f), x));
  Vec<float> series = Broadcast(1.0f / 720);
  for (float coefficient : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = MulAdd(series, r, Broadcast(coefficient));
  }
  return series * BitCast<Vec<float>>(BitCast<Vec<uint32_t>>(biased) << 23);
}

// Float64 is for checking gradients, where the last digits matter more than speed.
DETOPS_INLINE Vec<double> Exp(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp(x[lane]);
  return x;
}

// Schraudolph's approximation (1999): x / ln 2 is written straight into a float's bits, so that its
// fraction f gives 1 + f in place of 2^f. The result is from e^x to kRoughExpError times as much,
// the maximum of (1 + f) / 2^f. `x` is clamped to 87 either way, and NaN counts as 87.
constexpr float kRoughExpError = 1.0615f;

template <typename R>
DETOPS_INLINE Vec<R> RoughExp(Vec<R> x) {
  using Limits = std::numeric_limits<R>;
  constexpr R kOctave = R{1} / Limits::epsilon();
  x = Max(Min(x, Broadcast(R{87})), Broadcast(R{-87}));
  const Vec<R> bits = MulAdd(x, Broadcast(kOctave * R{1.44269504}),
                             Broadcast(kOctave * (Limits::max_exponent - 1)));
  return BitCast<Vec<R>>(__builtin_convertvector(bits, Vec<IntLike<R>>));
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
