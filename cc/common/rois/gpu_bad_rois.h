// The images whose gradient a bad ROI makes NaN (gpu/nan.h).
#pragma once

#include "cc/common/rois/rois.h"
#include "cc/gpu/nan.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A bad ROI could have read any cell of its image, or of any image if its index is the fault.
template <typename Geometry>
BadImages ImagesOfBadRois(const Gpu& gpu, const Geometry& geometry, int64_t batch) {
  const BadImages bad(gpu, batch);
  ForEach(gpu, geometry.rois.count(), [=] DETOPS_DEVICE(int64_t roi) {
    if (!geometry.IsBad(roi)) return;
    const int64_t image = geometry.rois.NamedImage(roi);
    bad.Mark(image >= 0 ? image : int64_t{BadImages::kAll});
  });
  return bad;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
