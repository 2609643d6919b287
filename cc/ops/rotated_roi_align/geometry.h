// Where a rotated ROI's samples lie. Its bins are those of roi_align with `aligned`
// (roi_align/geometry.h), laid out in the box's own frame and then turned about its centre.
#pragma once

#include "cc/ops/rotated_roi_align/op.h"

#include "cc/common/bilinear/tap_pair.h"
#include "cc/common/rois/rois.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Below, V is float or, on the CPU, a vector that holds a bin in each lane.

// One side of a ROI, in cells from its centre.
struct RotatedSide {
  template <typename V>
  DETOPS_INLINE V At(V bin, int sample) const {
    return start + bin * step + (static_cast<float>(sample) + 0.5f) * spacing;
  }

  float start, step, spacing;
  int samples;  // in a bin
};

struct RotatedRoi {
  // The point that is `down` and `across` from the centre, in the box's own frame.
  template <typename V>
  DETOPS_INLINE MapPosition<V> Turned(float down, V across) const {
    return {y + across * sin + down * cos, x + across * cos - down * sin};
  }

  // Each sample's share of its bin.
  template <typename R>
  DETOPS_INLINE R share() const {
    return 1 / static_cast<R>(Max(height.samples * width.samples, 1));
  }

  float x, y, cos, sin;  // The centre is a position on the map.
  RotatedSide height, width;
};

struct RotatedGeometry {
  template <typename Args>
  RotatedGeometry(const RotatedRoiAlignAttrs& op, const Args& args)
      : rois(args.rois, args.features.shape[0], 5),
        batch(args.features.shape[0]),
        height(op.MapShape(args.features.shape)[1]),
        width(op.MapShape(args.features.shape)[2]),
        channels(op.MapShape(args.features.shape)[3]),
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

  // A sample that is more than a cell off the map counts as 0; a nearer one is clamped to the map.
  template <typename V>
  DETOPS_INLINE auto Counts(MapPosition<V> sample) const {
    return (sample.y >= -1) & (sample.y <= static_cast<float>(height)) & (sample.x >= -1) &
           (sample.x <= static_cast<float>(width));
  }

  // Calls visit(footprint) for a bin's samples, whose weights add up to their mean.
  template <typename R, typename Visit>
  DETOPS_INLINE void ForEachSample(const RotatedRoi& roi, int64_t row, int64_t col,
                                   Visit visit) const {
    const R share = roi.share<R>();
    const auto bottom = static_cast<float>(height), right = static_cast<float>(width);
    for (int i = 0; i < roi.height.samples; ++i) {
      for (int j = 0; j < roi.width.samples; ++j) {
        const MapPosition<float> sample = roi.Turned(roi.height.At(static_cast<float>(row), i),
                                                     roi.width.At(static_cast<float>(col), j));
        if (!Counts(sample)) continue;
        visit(Footprint<TapPair<R>>{
            TapPair<R>::At(Clamp(sample.y, 0.0f, bottom - 1), height, false).Times(share),
            TapPair<R>::At(Clamp(sample.x, 0.0f, right - 1), width, false)});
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
