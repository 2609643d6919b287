// The raw ops behind rotated_roi_align. A row of `rois` is (cx, cy, width, height, angle), after
// the image's index if it has one (common/rois/attrs.h).
#pragma once

#include "cc/common/rois/attrs.h"

namespace detops {

struct RotatedRoiAlignAttrs : RoiLayoutAttrs {
  int64_t sampling_ratio = 0;  // 0: adaptive
  DETOPS_FIELDS(rows, cols, spatial_scale, sampling_ratio, channels_first)

  const char* Function() const { return "rotated_roi_align"; }

  Dims<5> AlignedShape(const Dims<4>& features, const Dims<3>& rois) const {
    RequireBetween("sampling_ratio", sampling_ratio, 0, kMaxSamplingRatio);
    return InLayout(PooledShape(MapShape(features), rois, 5));
  }
};

struct RotatedRoiAlign : RotatedRoiAlignAttrs {
  static constexpr const char* kName = "RotatedRoiAlign";

  template <typename T>
  struct Args {
    In<T, 4> features;  // [batch, height, width, channels]
    In<float, 3> rois;
    Out<T, 5> pooled;
    DETOPS_FIELDS(features, rois, pooled)
  };

  void Infer(Args<float>& args) const {
    args.pooled.shape = AlignedShape(args.features.shape, args.rois.shape);
  }
};

// The transpose of RotatedRoiAlign. Of `features` it reads only the shape.
struct RotatedRoiAlignGrad : RotatedRoiAlignAttrs {
  static constexpr const char* kName = "RotatedRoiAlignGrad";

  template <typename T>
  struct Args {
    In<T, 4> features;
    In<float, 3> rois;
    In<T, 5> grad;
    Out<T, 4> features_grad;
    DETOPS_FIELDS(features, rois, grad, features_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape, AlignedShape(args.features.shape, args.rois.shape));
    args.features_grad.shape = args.features.shape;
  }
};

}  // namespace detops
