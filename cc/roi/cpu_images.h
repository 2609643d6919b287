// The ROIs of a call, checked and listed by image, and what their work costs.
#pragma once

#include "cc/core/by_image.h"
#include "cc/roi/rois.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class RoisByImage {
 public:
  // `map` is [batch, height, width, channels]. Each ROI has `bins` of `depth` channels.
  RoisByImage(const Rois& rois, const Dims<4>& map, int64_t bins, int64_t depth)
      : rois_of(map[0], rois.count(),
                [&](int64_t roi) { return map[1] * map[2] > 0 ? rois.Image(roi) : -1; }),
        cost_per_bin(8 * RoundUp(depth, 8)),
        cost_per_image(map[1] * map[2] * map[3] +
                       CeilDiv(rois.count(), Max<int64_t>(map[0], 1)) * bins * cost_per_bin),
        roi_size_(bins * depth) {
    rois.Check();
  }

  // Padding reads no image, and neither does a ROI on a map without cells.
  template <typename T>
  void ZeroThoseOfNoImage(T* pooled) const {
    for (int64_t roi : rois_of[-1]) std::fill_n(pooled + roi * roi_size_, roi_size_, T{});
  }

  const ItemsByImage rois_of;
  const int64_t cost_per_bin, cost_per_image;

 private:
  const int64_t roi_size_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
