// Which cells each bin of max ROI pooling covers, and which of them counts as its maximum.
#pragma once

#include "cc/ops/roi_max_pool/op.h"

#include "cc/common/rois/rois.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct MaxPoolGeometry {
  template <typename Args>
  MaxPoolGeometry(const RoiMaxPoolAttrs& op, const Args& args)
      : rois(args.rois, args.features.shape[0]),
        height(args.features.shape[1]),
        width(args.features.shape[2]),
        channels(args.features.shape[3]),
        rows(op.rows),
        cols(op.cols),
        scale(op.spatial_scale) {}

  DETOPS_INLINE int64_t bins() const { return rois.count() * rows * cols; }
  DETOPS_INLINE bool IsBad(int64_t roi) const { return rois.IsBad(roi); }
  DETOPS_INLINE Plane PlaneOf(int64_t image) const {
    return {image * height * width * channels, width, channels};
  }

  // Edges are found in integers: a float quotient can land on the wrong side of a cell.
  DETOPS_INLINE Range Cells(int64_t roi, Axis axis, int64_t bin) const {
    const int64_t first = CellOf(rois.Low(roi, axis));
    const int64_t length = Max<int64_t>(CellOf(rois.High(roi, axis)) - first + 1, 1);
    const int64_t count = axis == kY ? rows : cols, size = axis == kY ? height : width;
    return {Clamp<int64_t>(first + bin * length / count, 0, size),
            Clamp<int64_t>(first + CeilDiv((bin + 1) * length, count), 0, size)};
  }

  Rois rois;
  int64_t height, width, channels, rows, cols;
  float scale;

 private:
  // The bound is far off any map, and keeps the products above within 64 bits.
  DETOPS_INLINE int64_t CellOf(float corner) const {
    return static_cast<int64_t>(Round(Clamp(corner * scale, -0x1p48f, 0x1p48f)));
  }
};

// Whether `value` takes over as the maximum. The first NaN wins, and else the first of equals.
template <typename V>
DETOPS_INLINE auto Beats(V value, V best) {
  return !(value <= best) && best == best;
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
