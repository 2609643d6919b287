// The raw op behind roi_align, and behind the other ROI ops whose bins are weighted sums of cells:
// roi_pool(method="bilinear"), psroi_pool and deformable_psroi_pool. They differ only in where a
// bin's samples lie, which geometry.h defines. multilevel_roi_align's ops are at the end.
#pragma once

#include <array>
#include <string>

#include "cc/common/rois/attrs.h"

namespace detops {

enum class Sampling { kBilinear, kAlign, kAverage, kDeformable };

// `channels_first` needs one group and no offsets.
struct RoiSampleAttrs : RoiLayoutAttrs {
  // "bilinear" (roi_pool), "align" (roi_align), "average" (psroi_pool) or "deformable".
  std::string method = "bilinear";
  // Position-sensitive pooling: output channel d of a bin in group cell (i, j) reads the input
  // channel (d * group_rows + i) * group_cols + j.
  int64_t group_rows = 1, group_cols = 1;
  int64_t sampling_ratio = 0;  // "align" (0: adaptive) and "deformable"
  bool aligned = false;        // "align"
  float offset_scale = 0;      // "deformable"
  DETOPS_FIELDS(rows, cols, spatial_scale, method, group_rows, group_cols, sampling_ratio, aligned,
                offset_scale, channels_first)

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

// The two above in one op. On the CPU it finds the taps once for both.
struct RoiSampleJointGrad : RoiSampleAttrs {
  static constexpr const char* kName = "RoiSampleJointGrad";

  template <typename T>
  struct Args : RoiSampleOffsetsGrad::Args<T> {
    Out<T, 4> features_grad;
    DETOPS_FIELDS(this->features, this->rois, this->offsets, this->grad, features_grad,
                  this->offsets_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape,
                SampledShape(args.features.shape, args.rois.shape, args.offsets.shape));
    args.features_grad.shape = args.features.shape;
    args.offsets_grad.shape = args.offsets.shape;
  }
};

// Pools each ROI from the level of a pyramid that suits its size (pyramid.h). An op has a fixed
// number of tensors, so there is one for each possible level. Those past `levels` are not read.
struct MultilevelAttrs : RoiGridAttrs {
  static constexpr int kMaxLevels = 8;

  int64_t levels = 1;  // `spatial_scale` is that of level 0, and halves from each to the next
  int64_t sampling_ratio = 0;
  bool aligned = true;
  // A square ROI of this side goes to this level, which need not exist.
  float canonical_size = 224;
  int64_t canonical_level = 0;
  DETOPS_FIELDS(rows, cols, spatial_scale, levels, sampling_ratio, aligned, canonical_size,
                canonical_level)

  template <typename T>
  struct Inputs {
    In<T, 4> level0, level1, level2, level3, level4, level5, level6, level7;
    In<float, 3> rois;

    std::array<In<T, 4>, kMaxLevels> maps() const {
      return {level0, level1, level2, level3, level4, level5, level6, level7};
    }
  };

  const char* Function() const { return "multilevel_roi_align"; }
  Dims<5> AlignedShape(const Inputs<float>& inputs) const;
};

struct MultilevelRoiAlign : MultilevelAttrs {
  static constexpr const char* kName = "MultilevelRoiAlign";

  template <typename T>
  struct Args : Inputs<T> {
    Out<T, 5> pooled;
    DETOPS_FIELDS(this->level0, this->level1, this->level2, this->level3, this->level4,
                  this->level5, this->level6, this->level7, this->rois, pooled)
  };

  void Infer(Args<float>& args) const { args.pooled.shape = AlignedShape(args); }
};

// The transpose of MultilevelRoiAlign. Of the levels it reads only the shapes.
struct MultilevelRoiAlignGrad : MultilevelAttrs {
  static constexpr const char* kName = "MultilevelRoiAlignGrad";

  template <typename T>
  struct Args : Inputs<T> {
    In<T, 5> grad;
    Out<T, 4> grad0, grad1, grad2, grad3, grad4, grad5, grad6, grad7;  // empty past `levels`
    DETOPS_FIELDS(this->level0, this->level1, this->level2, this->level3, this->level4,
                  this->level5, this->level6, this->level7, this->rois, grad, grad0, grad1, grad2,
                  grad3, grad4, grad5, grad6, grad7)

    std::array<Out<T, 4>, kMaxLevels> map_grads() const {
      return {grad0, grad1, grad2, grad3, grad4, grad5, grad6, grad7};
    }
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args.grad.shape, AlignedShape(args));
    int level = 0;
    for (auto* grad : {&args.grad0, &args.grad1, &args.grad2, &args.grad3, &args.grad4, &args.grad5,
                       &args.grad6, &args.grad7}) {
      grad->shape = level < levels ? args.maps()[level++].shape : Dims<4>{};
    }
  }
};

}  // namespace detops
