// Points are read and written in blocks of a few dozen, with each point's channels padded to whole
// vectors. A block stays in the first-level cache, so converting its type, taking a softmax or
// adding a base needs no pass over memory of its own.
#pragma once

#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int64_t kBlockPoints = 64;  // 6 KiB with 21 labels

// Room for a block of points.
template <typename R>
Buffer<Vec<R>> NewPointBlock(int64_t vectors) {
  return Buffer<Vec<R>>(kBlockPoints * vectors + 1);  // WritePoints() may read one more
}

// Reads a [batch, points, channels] tensor. Points are numbered through the whole batch.
template <typename T, typename R = Real<T>>
class PointReader {
 public:
  explicit PointReader(const In<T, 3>& view)
      : reader_(view), channels_(view.shape[2]), vectors_(CeilDiv(channels_, kLanes<R>)) {}

  void Read(Range points, Vec<R>* rows, R padding = 0) const {
    ForEachChannelBlock<T>({0, channels_}, [&](auto block) {
      constexpr int kLast = block.kVectors - 1;
      const int64_t channels = channels_, vectors = vectors_;
      Vec<R>* target = rows + block.first / kLanes<R>;
      for (int64_t row = points.begin * channels; row < points.end * channels; row += channels) {
        auto values = reader_.Read(row, block);
        values[kLast] = KeepFirst(values[kLast], block.count - kLast * kLanes<R>, padding);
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

// It overwrites `block`. EndStreams() must follow.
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
