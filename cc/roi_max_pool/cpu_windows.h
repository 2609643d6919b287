// Lists the windows of max pooling's bins, image by image.
#pragma once

#include "cc/roi/cpu_images.h"
#include "cc/roi/cpu_walk.h"
#include "cc/roi_max_pool/geometry.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct MaxPoolBatch : MaxPoolGeometry, RoisByImage {
  template <typename Args>
  MaxPoolBatch(const RoiMaxPoolAttrs& op, const Args& args)
      : MaxPoolGeometry(op, args),
        RoisByImage(rois, args.features.shape, rows * cols, channels),
        images(args.features.shape[0]) {}

  const int64_t images;
};

// The edges of one image's bins, found once for all channels.
class Windows {
 public:
  Windows(const MaxPoolBatch& batch, int64_t image) : batch_(batch), rois_(batch.rois_of[image]) {
    sides_.reserve(rois_.size() * (batch.rows + batch.cols));
    for (int64_t roi : rois_) {
      const double rows = AddSides(roi, kY, batch.rows);
      reads_ += rows * AddSides(roi, kX, batch.cols);
    }
  }

  Grids<Side> grids() const {
    const auto count = static_cast<int64_t>(rois_.size());
    return {sides_.data(), count, batch_.rows, batch_.cols, batch_.height, batch_.width};
  }
  Walk<Side> Plan() const { return {grids(), batch_.channels, reads_}; }

 private:
  // Returns their total size.
  double AddSides(int64_t roi, Axis axis, int64_t bins) {
    double total = 0;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Range cells = batch_.Cells(roi, axis, bin);
      const auto begin = static_cast<int32_t>(cells.begin), end = static_cast<int32_t>(cells.end);
      sides_.push_back(
          {begin, end, end - begin, axis == kY ? (roi * bins + bin) * batch_.cols : bin});
      total += end - begin;
    }
    return total;
  }

  const MaxPoolBatch& batch_;
  const std::vector<int64_t>& rois_;
  std::vector<Side> sides_;
  double reads_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
