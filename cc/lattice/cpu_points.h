// Moves the rows of a [batch, points, channels] tensor to and from blocks of whole vectors.
#pragma once

#include "cc/simd/exp.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T, typename R = Real<T>>
class PointReader {
 public:
  explicit PointReader(const In<T, 3>& view)
      : reader_(view), channels_(view.shape[2]), vectors_(CeilDiv(channels_, kLanes<R>)) {}

  // Meanwhile it fetches as many points again.
  void Read(Range points, Vec<R>* block, R padding = 0) const {
    ForEachStrip<T>({0, channels_}, [&](auto strip) {
      constexpr int kLast = strip.kVectors - 1;
      const int64_t channels = channels_, vectors = vectors_, ahead = points.size() * channels;
      Vec<R>* target = block + strip.first / kLanes<R>;
      for (int64_t row = points.begin * channels, end = row + ahead; row < end; row += channels) {
        auto values = reader_.Read(row, strip);
        reader_.Prefetch(row + ahead, strip);
        values[kLast] = KeepFirst(values[kLast], strip.count - kLast * kLanes<R>, padding);
        for (int v = 0; v <= kLast; ++v) target[v] = values[v];
        target += vectors;
      }
    });
  }

  // A row that rules out every label says nothing, and so counts as zeros.
  void ReadLogits(Range points, Vec<R>* block) const {
    Read(points, block, -INFINITY);
    for (int64_t n = 0; n < points.size(); ++n) {
      R* row = reinterpret_cast<R*>(block + n * vectors_);
      if (row[0] == -INFINITY && std::count(row, row + channels_, -INFINITY) == channels_) {
        std::fill_n(row, channels_, R{0});
      }
    }
  }

 private:
  Reader<T> reader_;
  int64_t channels_, vectors_;
};

// In place, a square of rows at a time. The block must have room for whole squares.
template <typename R>
void Softmax(Vec<R>* block, int64_t points, int64_t vectors) {
  constexpr int kRows = kLanes<R>;
  std::fill(block + points * vectors, block + RoundUp(points, kRows) * vectors, Vec<R>{});
  for (Vec<R>* rows = block; rows < block + points * vectors; rows += kRows * vectors) {
    Square<R> by_row;
    for (int n = 0; n < kRows; ++n) by_row[n] = rows[n * vectors];
    for (int64_t v = 1; v < vectors; ++v) {
      for (int n = 0; n < kRows; ++n) by_row[n] = Max(by_row[n], rows[n * vectors + v]);
    }
    const Vec<R> tops = AcrossRows<R>(by_row, Larger());
    for (int n = 0; n < kRows; ++n) {
      Vec<R> sum{};
      for (int64_t v = n * vectors; v < (n + 1) * vectors; ++v)
        sum += rows[v] = Exp(rows[v] - tops[n]);
      by_row[n] = sum;
    }
    const Vec<R> scales = 1 / AcrossRows<R>(by_row, Plus());
    for (int64_t v = 0; v < vectors; ++v) {
      for (int n = 0; n < kRows; ++n) rows[n * vectors + v] *= scales[n];
    }
  }
}

// It uses up `block`. EndStreams() must follow.
template <typename T, typename R = Real<T>>
void WritePoints(Out<T, 3> tensor, Range points, Vec<R>* block) {
  constexpr int64_t kStep = kLanes<R>;
  const int64_t channels = tensor.shape[2], size = points.size() * channels;
  // Closes the gaps between the rows. A vector's spare lanes land on what has been moved already.
  R* packed = reinterpret_cast<R*>(block);
  for (int64_t row = 0; row < size; row += channels) {
    for (int64_t c = 0; c < channels; c += kStep) Store(packed + row + c, *block++);
  }
  WriteRun(tensor, points.begin * channels, packed, size);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
