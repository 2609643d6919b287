// Reading the `rois` tensor, whose two forms attrs.h describes.
#pragma once

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class Rois {
 public:
  Rois(const In<float, 3>& rois, int64_t batch, int coordinates = 4)
      : rois_(rois), batch_(batch), coordinates_(coordinates) {}

  DETOPS_INLINE int64_t count() const { return rois_.shape[0] * rois_.shape[1]; }
  DETOPS_INLINE float Low(int64_t roi, Axis axis) const { return Box(roi)[axis == kX ? 0 : 1]; }
  DETOPS_INLINE float High(int64_t roi, Axis axis) const { return Box(roi)[axis == kX ? 2 : 3]; }

  // -1 if the row's index is not that of an image.
  DETOPS_INLINE int64_t NamedImage(int64_t roi) const {
    if (!indexed()) return roi / rois_.shape[1];
    return IsImage(Box(roi)[-1]) ? static_cast<int64_t>(Box(roi)[-1]) : -1;
  }

  // -1 for a padding row, and for a bad one.
  DETOPS_INLINE int64_t Image(int64_t roi) const {
    const float* box = Box(roi);
    for (int n = 0; n < coordinates_; ++n) {
      if (!IsFinite(box[n])) return -1;
    }
    return NamedImage(roi);
  }

  DETOPS_INLINE bool IsBad(int64_t roi) const {
    return Image(roi) < 0 && !(indexed() && Box(roi)[-1] == -1);
  }

  // Raises an error that names the first bad row.
  void Check() const {
    for (int64_t roi = 0; roi < count(); ++roi) {
      if (!IsBad(roi)) continue;
      if (indexed() && !IsImage(Box(roi)[-1])) {
        Refuse(Name(roi), " has the image index ", Box(roi)[-1],
               ", but it must be -1 (padding) or a whole number below the batch size, ", batch_,
               ".");
      }
      Refuse(Name(roi), " must be finite, but its box is ", Listed<float>{Box(roi), coordinates_},
             ".");
    }
  }

  [[noreturn]] void RefuseSamples(int64_t roi, int64_t limit) const {
    Refuse(Name(roi), ", ", Listed<float>{Box(roi), coordinates_}, ", is past the limit of ", limit,
           " samples along a bin. Clip it to the image, or set `sampling_ratio`.");
  }

  std::string Name(int64_t roi) const {
    if (indexed()) return Concat("`rois` row ", roi);
    return Concat("`rois` row ", roi % rois_.shape[1], " of image ", roi / rois_.shape[1]);
  }

  DETOPS_INLINE const float* Box(int64_t roi) const {
    return rois_.data + (roi + 1) * rois_.shape[2] - coordinates_;
  }

 private:
  DETOPS_INLINE bool indexed() const { return rois_.shape[2] > coordinates_; }
  DETOPS_INLINE bool IsImage(float index) const {
    return index >= 0 && index < static_cast<float>(batch_) && index == std::floor(index);
  }

  In<float, 3> rois_;
  int64_t batch_;
  int coordinates_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
