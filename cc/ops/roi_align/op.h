// The raw op behind roi_align, and behind the other ROI ops whose bins are weighted sums of cells:
// roi_pool(method="bilinear"), psroi_pool and deformable_psroi_pool. They differ only in where a
// bin's samples lie, which geometry.h defines.
#pragma once

#include <string>

#include "cc/common/rois/attrs.h"

namespace detops {

enum class Sampling { kBilinear, kAlign, kAverage, kDeformable };

struct RoiSampleAttrs : RoiGridAttrs {
  static constexpr int64_t kMaxSamplingRatio = 1024;

  // "bilinear" (roi_pool), "align" (roi_align), "average" (psroi_pool) or "deformable".
  std::string method = "bilinear";
  // Position-sensitive pooling: output channel d of a bin in group cell (i, j) reads the input
  // channel (d * group_rows + i) * group_cols + j.
  int64_t group_rows = 1, group_cols = 1;
  int64_t sampling_ratio = 0;  // "align" (0: adaptive) and "deformable"
  bool aligned = false;        // "align"
  float offset_scale = 0;      // "deformable"
  DETOPS_FIELDS(rows, cols, spatial_scale, method, group_rows, group_cols, sampling_ratio, aligned,
                offset_scale)

  Sampling sampling() const;
  const char* Function() const;

  // `offsets` is [1 or batch, R, part_rows, part_cols, 2 * classes] with x before y.
  // An empty last axis means no offsets, whatever the other axes are.
  Dims<5> SampledShape(const Dims<4>& features, const Dims<3>& rois, const Dims<5>& offsets) const;
};

struct RoiSample : RoiSampleAttrs {
  static constexpr const char* kName = "RoiSample";

  template <typename T>
  struct Args {
    In<T, 4> features;  // [batch, height, width, channels]
    In<float, 3> rois;
    In<Real<T>, 5> offsets;
    Out<T, 5> pooled;
    DETOPS_FIELDS(features, rois, offsets, pooled)
  };

  void Infer(Args<float>& args) const {
    args.pooled.shape = SampledShape(args.features.shape, args.rois.shape, args.offsets.shape);
  }
};

// The transpose of RoiSample. Of `features` it reads only the shape.
struct RoiSampleGrad : RoiSampleAttrs {
  static constexpr const char* kName = "RoiSampleGrad";

  template <typename T>
  struct Args {
    In<T, 4> features;
    In<float, 3> rois;
    In<Real<T>, 5> offsets;
    In<T, 5> grad;
    Out<T, 4> features_grad;
    DETOPS_FIELDS(features, rois, offsets, grad, features_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape,
                SampledShape(args.features.shape, args.rois.shape, args.offsets.shape));
    args.features_grad.shape = args.features.shape;
  }
};

struct RoiSampleOffsetsGrad : RoiSampleAttrs {
  static constexpr const char* kName = "RoiSampleOffsetsGrad";

  template <typename T>
  struct Args {
    In<T, 4> features;
    In<float, 3> rois;
    In<Real<T>, 5> offsets;
    In<T, 5> grad;
    Out<Real<T>, 5> offsets_grad;
    DETOPS_FIELDS(features, rois, offsets, grad, offsets_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape,
                SampledShape(args.features.shape, args.rois.shape, args.offsets.shape));
    args.offsets_grad.shape = args.offsets.shape;
  }
};

}  // namespace detops
