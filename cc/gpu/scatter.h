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
struct FloatSums {
  Rows<R> floats;

  DETOPS_DEVICE void Add(int64_t offset, R term) const { AtomicAdd(floats.data + offset, term); }

  DETOPS_DEVICE void Add(int64_t row, int64_t pack, const Pack<R>& terms) const {
    R* sums = floats.data + row + pack * kPack;
    if (floats.aligned) return AtomicAdd(reinterpret_cast<Pack<R>*>(sums), terms);
    for (int i = 0; i < kPack; ++i) {
      if (floats.Has(pack, i)) AtomicAdd(sums + i, terms[i]);
    }
  }
};

template <typename R>
struct FixedPointSums {
  static constexpr int kWords = sizeof(R) / 4;  // int64s a sum: more digits than R has
  static constexpr int kBias = 2000;            // makes every exponent positive

  Rows<R> floats;  // these take only the terms that are not finite
  int32_t* exponents;
  int64_t* words;
  int bits;  // of a word that one term may fill; the rest is room for carries
  bool first_pass;

  DETOPS_DEVICE void Add(int64_t offset, R term) const {
    if (term == 0) return;
    if (first_pass) {
      if (!IsFinite(term)) return AtomicAdd(floats.data + offset, term);
      // Exponents only grow, so a stale read is harmless, and most terms need no atomic.
      const int32_t exponent = std::ilogb(static_cast<double>(term)) + 1 + kBias;
      if (exponent > exponents[offset]) AtomicMax(exponents + offset, exponent);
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
    for (int i = 0; i < kPack; ++i) {
      if (floats.Has(pack, i)) Add(row + pack * kPack + i, terms[i]);
    }
  }

  DETOPS_DEVICE R Total(int64_t offset) const {
    if (exponents[offset] == 0) return floats.data[offset];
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
  bool cleared = false;  // it is float32 or float64, and all that will be read of it is 0 already
};

template <typename Sums, typename AddTerms>
void AddAll(const Gpu& gpu, Sums sums, int64_t rows, int64_t cols, AddTerms add_terms) {
  gpu.ForEach(rows, cols,
              [=] DETOPS_DEVICE(int64_t row, int64_t col) { add_terms(row, col, sums); });
}

// Sets `target` to the sum of what the threads add in add_terms(row, col, sums).
template <typename T, typename AddTerms>
void Scatter(const Gpu& gpu, const SumTarget<T>& target, int64_t rows, int64_t cols,
             AddTerms add_terms) {
  using R = Real<T>;
  constexpr bool kInPlace = std::is_same_v<T, R>;
  const Rows<R> floats(kInPlace ? reinterpret_cast<R*>(target.data) : gpu.Scratch<R>(target.size),
                       target.channels, target.stride);
  if (!target.cleared || gpu.deterministic()) gpu.Fill(floats.data, target.size, 0);
  if (!gpu.deterministic()) {
    AddAll(gpu, FloatSums<R>{floats}, rows, cols, add_terms);
    if (kInPlace) return;
    return ForEach(gpu, target.size,
                   [=] DETOPS_DEVICE(int64_t at) { target.data[at] = Narrow<T>(floats.data[at]); });
  }

  const int64_t words = target.size * FixedPointSums<R>::kWords;
  FixedPointSums<R> sums = {floats, gpu.Scratch<int32_t>(target.size), gpu.Scratch<int64_t>(words),
                            61 - std::ilogb(static_cast<double>(target.most_terms + 1)), true};
  gpu.Fill(sums.exponents, target.size, 0);
  gpu.Fill(sums.words, words, 0);
  AddAll(gpu, sums, rows, cols, add_terms);
  sums.first_pass = false;
  AddAll(gpu, sums, rows, cols, add_terms);
  ForEach(gpu, target.size,
          [=] DETOPS_DEVICE(int64_t at) { target.data[at] = Narrow<T>(sums.Total(at)); });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
