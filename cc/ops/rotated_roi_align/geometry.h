// Where a rotated ROI's samples lie. Its bins are those of roi_align with `aligned`
// (roi_align/geometry.h), laid out in the box's own frame and then turned about its centre.
#pragma once

#include "cc/ops/rotated_roi_align/op.h"

#include "cc/common/bilinear/tap_pair.h"
#include "cc/common/rois/rois.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// One side of a ROI, in cells from its centre.
struct RotatedSide {
  DETOPS_INLINE float At(int64_t bin, int sample) const {
    return start + static_cast<float>(bin) * step + (static_cast<float>(sample) + 0.5f) * spacing;
  }

  float start, step, spacing;
  int samples;  // in a bin
};

struct RotatedRoi {
  float x, y, cos, sin;  // The centre is a position on the map, whose cell n has its value at n.
  RotatedSide height, width;
};

struct RotatedGeometry {
  template <typename Args>
  RotatedGeometry(const RotatedRoiAlignAttrs& op, const Args& args)
      : rois(args.rois, args.features.shape[0], 5),
        batch(args.features.shape[0]),
        height(args.features.shape[1]),
        width(args.features.shape[2]),
        channels(args.features.shape[3]),
        rows(op.rows),
        cols(op.cols),
        scale(op.spatial_scale),
        sampling_ratio(static_cast<float>(op.sampling_ratio)) {}

  DETOPS_INLINE Plane PlaneOf(int64_t image) const {
    return {image * height * width * channels, width, channels};
  }

  // Rows and columns are not separable here, so a bin costs the product of its two sides' samples.
  DETOPS_INLINE bool HasTooManySamples(int64_t roi) const {
    if (rois.Image(roi) < 0) return false;
    const float most = Max(Samples(rois.Box(roi)[2], cols), Samples(rois.Box(roi)[3], rows));
    return most > RoiGridAttrs::kMaxSamplingRatio;
  }
  DETOPS_INLINE bool IsBad(int64_t roi) const { return rois.IsBad(roi) || HasTooManySamples(roi); }

  // For a ROI that is neither bad nor padding.
  DETOPS_INLINE RotatedRoi RoiAt(int64_t roi) const {
    const float* box = rois.Box(roi);
    // Rounded from float64, so that the backends' libraries agree.
    const double angle = box[4];
    return {box[0] * scale - 0.5f,
            box[1] * scale - 0.5f,
            static_cast<float>(std::cos(angle)),
            static_cast<float>(std::sin(angle)),
            SideOf(box[3], rows),
            SideOf(box[2], cols)};
  }

  // Calls visit(footprint) for a bin's samples, whose weights add up to their mean. One that is
  // more than a cell off the map counts as 0; a nearer one is clamped to the map.
  template <typename R, typename Visit>
  DETOPS_INLINE void ForEachSample(const RotatedRoi& roi, int64_t row, int64_t col,
                                   Visit visit) const {
    const R share = 1 / static_cast<R>(Max(roi.height.samples * roi.width.samples, 1));
    const auto bottom = static_cast<float>(height), right = static_cast<float>(width);
    for (int i = 0; i < roi.height.samples; ++i) {
      for (int j = 0; j < roi.width.samples; ++j) {
        const float v = roi.height.At(row, i), u = roi.width.At(col, j);
        const float x = roi.x + u * roi.cos - v * roi.sin, y = roi.y + u * roi.sin + v * roi.cos;
        if (!(y >= -1 && y <= bottom && x >= -1 && x <= right)) continue;
        visit(Footprint<TapPair<R>>{
            TapPair<R>::At(Clamp(y, 0.0f, bottom - 1), height, false).Times(share),
            TapPair<R>::At(Clamp(x, 0.0f, right - 1), width, false)});
      }
    }
  }

  Rois rois;
  int64_t batch, height, width, channels, rows, cols;
  float scale, sampling_ratio;

 private:
  DETOPS_INLINE float Samples(float length, int64_t bins) const {
    return sampling_ratio > 0 ? sampling_ratio
                              : Max(std::ceil(length * scale / static_cast<float>(bins)), 0.0f);
  }

  DETOPS_INLINE RotatedSide SideOf(float length, int64_t bins) const {
    const float step = length * scale / static_cast<float>(bins), samples = Samples(length, bins);
    return {-length * scale / 2, step, step / Max(samples, 1.0f), static_cast<int>(samples)};
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
