// The raw ops behind roi_pool(method="max"). The gradient finds each maximum again, which costs
// less than storing its place.
#pragma once

#include "cc/common/rois/attrs.h"

namespace detops {

struct RoiMaxPoolAttrs : RoiGridAttrs {
  DETOPS_FIELDS(rows, cols, spatial_scale)

  const char* Function() const { return "roi_pool"; }
};

struct RoiMaxPool : RoiMaxPoolAttrs {
  static constexpr const char* kName = "RoiMaxPool";

  template <typename T>
  struct Args {
    In<T, 4> features;  // [batch, height, width, channels]
    In<float, 3> rois;
    Out<T, 5> pooled;
    DETOPS_FIELDS(features, rois, pooled)
  };

  void Infer(Args<float>& args) const {
    args.pooled.shape = PooledShape(args.features.shape, args.rois.shape);
  }
};

// Adds each bin's `grad` to the cell that holds the bin's first maximum.
struct RoiMaxPoolGrad : RoiMaxPoolAttrs {
  static constexpr const char* kName = "RoiMaxPoolGrad";

  template <typename T>
  struct Args {
    In<T, 4> features;
    In<float, 3> rois;
    In<T, 5> grad;
    Out<T, 4> features_grad;
    DETOPS_FIELDS(features, rois, grad, features_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape, PooledShape(args.features.shape, args.rois.shape));
    args.features_grad.shape = args.features.shape;
  }
};

// Reads `values` where `features` has each bin's first maximum: the transpose of RoiMaxPoolGrad.
struct RoiMaxPoolSelect : RoiMaxPoolAttrs {
  static constexpr const char* kName = "RoiMaxPoolSelect";

  template <typename T>
  struct Args {
    In<T, 4> features;
    In<float, 3> rois;
    In<T, 4> values;
    Out<T, 5> pooled;
    DETOPS_FIELDS(features, rois, values, pooled)
  };

  void Infer(Args<float>& args) const {
    args.pooled.shape = PooledShape(args.features.shape, args.rois.shape);
    RequireShape("values", args.values.shape, args.features.shape,
                 "(batch, height, width, channels)");
  }
};

}  // namespace detops
