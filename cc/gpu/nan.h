// What a GPU makes of a bad index or coordinate. Raising an error would need a sync, so kernels
// skip the row as if it were padding, and then write NaN over whatever depends on it.
#pragma once

#include "cc/gpu/gpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Takes `tensor` as `rows` equal parts, and fills those for which is_bad(row) holds.
template <typename T, int kRank, typename IsBad>
void FillRowsWithNan(const Gpu& gpu, const Out<T, kRank>& tensor, int64_t rows, IsBad is_bad) {
  if (tensor.size() == 0) return;
  // Bad rows are rare, so a row gets few threads: they mostly have nothing to do.
  const int64_t size = tensor.size() / rows, lanes = Min<int64_t>(size, 32);
  gpu.ForEach(rows, lanes, [=] DETOPS_DEVICE(int64_t row, int64_t lane) {
    if (!is_bad(row)) return;
    for (int64_t at = lane; at < size; at += lanes) tensor[row * size + at] = Narrow<T>(NAN);
  });
}

// The images of a batch that have a bad row. One kernel marks them, and a later one asks.
class BadImages {
 public:
  static constexpr int64_t kAll = -1;

  BadImages(const Gpu& gpu, int64_t batch) : marks_(gpu.Scratch<uint32_t>(batch + 1)) {
    gpu.Fill(marks_, batch + 1, 0);
  }

  // `image` is kAll for a row that names no image of the batch.
  DETOPS_DEVICE void Mark(int64_t image) const { AtomicOr(&marks_[image + 1], 1); }
  DETOPS_DEVICE bool Has(int64_t image) const { return marks_[0] || marks_[image + 1]; }

 private:
  uint32_t* marks_;
};

// The first axis of `tensor` is the batch.
template <typename T, int kRank>
void FillImagesWithNan(const Gpu& gpu, const Out<T, kRank>& tensor, BadImages bad) {
  FillRowsWithNan(gpu, tensor, tensor.shape[0],
                  [=] DETOPS_DEVICE(int64_t image) { return bad.Has(image); });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
