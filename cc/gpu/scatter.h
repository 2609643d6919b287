// Sums whose terms come from many threads.
//
// Float atomics add in whatever order threads arrive, so their last bits vary. Integer atomics do
// not. For repeatable results the terms are produced twice: the first pass finds the largest
// exponent that each sum receives, and the second adds them in fixed point at that scale.
#pragma once

#include "cc/gpu/pack.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
struct Sums {
  enum class Pass { kFloat, kExponents, kFixedPoint };
  static constexpr int kWords = sizeof(R) / 4;  // int64s a sum: more digits than R has
  static constexpr int kBias = 2000;            // makes every exponent positive

  Rows<R> floats;  // in fixed point, these take only the terms that are not finite
  Pass pass = Pass::kFloat;
  int32_t* exponents = nullptr;
  int64_t* words = nullptr;
  int bits = 0;  // of a word that one term may fill; the rest is room for carries

  DETOPS_DEVICE void Add(int64_t offset, R term) const {
    if (pass == Pass::kFloat) return AtomicAdd(floats.data + offset, term);
    if (term == 0) return;
    if (pass == Pass::kExponents) {
      if (!IsFinite(term)) return AtomicAdd(floats.data + offset, term);
      AtomicMax(exponents + offset, std::ilogb(static_cast<double>(term)) + 1 + kBias);
    } else if (IsFinite(term)) {
      double rest = std::ldexp(static_cast<double>(term), kBias - exponents[offset]);
      for (int word = 0; word < kWords; ++word) {
        rest *= static_cast<double>(int64_t{1} << bits);
        const double digits = std::rint(rest);
        AtomicAdd(words + offset * kWords + word, static_cast<int64_t>(digits));
        rest -= digits;
      }
    }
  }

  DETOPS_DEVICE void Add(int64_t row, int64_t pack, const Pack<R>& terms) const {
    const int64_t offset = row + pack * kPack;
    if (pass == Pass::kFloat && floats.aligned) {
      return AtomicAdd(reinterpret_cast<Pack<R>*>(floats.data + offset), terms);
    }
    for (int i = 0; i < kPack; ++i) {
      if (floats.Has(pack, i)) Add(offset + i, terms[i]);
    }
  }

  DETOPS_DEVICE R Total(int64_t offset) const {
    if (pass == Pass::kFloat || exponents[offset] == 0) return floats.data[offset];
    double total = 0;
    for (int word = kWords - 1; word >= 0; --word) {
      total = std::ldexp(total + static_cast<double>(words[offset * kWords + word]), -bits);
    }
    return floats.data[offset] + static_cast<R>(std::ldexp(total, exponents[offset] - kBias));
  }
};

// The tensor to sum into, as in Rows, and the most terms that any one element can receive.
template <typename T>
struct SumTarget {
  T* data;
  int64_t size, channels, stride, most_terms;
};

// Sets `target` to the sum of what the threads add in add_terms(row, col, sums).
template <typename T, typename AddTerms>
void Scatter(const Gpu& gpu, const SumTarget<T>& target, int64_t rows, int64_t cols,
             AddTerms add_terms) {
  using R = Real<T>;
  using Pass = typename Sums<R>::Pass;
  constexpr bool kInPlace = std::is_same_v<T, R>;
  R* floats = kInPlace ? reinterpret_cast<R*>(target.data) : gpu.Scratch<R>(target.size);
  gpu.Fill(floats, target.size, 0);
  Sums<R> sums = {Rows<R>(floats, target.channels, target.stride)};

  std::vector<Pass> passes = {Pass::kFloat};
  if (gpu.deterministic()) {
    passes = {Pass::kExponents, Pass::kFixedPoint};
    sums.exponents = gpu.Scratch<int32_t>(target.size);
    sums.words = gpu.Scratch<int64_t>(target.size * sums.kWords);
    sums.bits = 61 - std::ilogb(static_cast<double>(target.most_terms + 1));
    gpu.Fill(sums.exponents, target.size, 0);
    gpu.Fill(sums.words, target.size * sums.kWords, 0);
  }
  for (Pass pass : passes) {
    sums.pass = pass;
    gpu.ForEach(rows, cols,
                [=] DETOPS_DEVICE(int64_t row, int64_t col) { add_terms(row, col, sums); });
  }
  if (kInPlace && !gpu.deterministic()) return;
  ForEach(gpu, target.size,
          [=] DETOPS_DEVICE(int64_t at) { target.data[at] = Narrow<T>(sums.Total(at)); });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
