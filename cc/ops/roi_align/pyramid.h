// Which level of a pyramid multilevel_roi_align pools a ROI from. On that level it is roi_align.
#pragma once

#include "cc/ops/roi_align/layout.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
class Pyramid {
 public:
  template <typename T>
  Pyramid(const MultilevelAttrs& op, const MultilevelAttrs::Inputs<T>& inputs)
      : finest_(AsRoiAlign(op), RoiSample::Args<T>{inputs.level0, inputs.rois, {}, {}}),
        count_(static_cast<int>(op.levels)) {
    for (int level = 0; level < count_; ++level) {
      // The FPN paper's level is canonical_level + floor(log2(sqrt(area) / canonical_size)), to
      // whose logarithm implementations add 1e-6. Bounds on the area give it without a logarithm,
      // whose last bit would differ between backends.
      const double side = op.canonical_size * std::exp2(level - op.canonical_level - 1e-6);
      const Dims<4> map = inputs.maps()[level].shape;
      levels_[level] = {side * side, map[1], map[2], std::ldexp(op.spatial_scale, -level)};
    }
  }

  DETOPS_INLINE int count() const { return count_; }
  DETOPS_INLINE const Rois& rois() const { return finest_.rois; }

  DETOPS_INLINE int LevelOf(int64_t roi) const {
    const auto side = [&](Axis axis) {
      return Max(rois().High(roi, axis) - rois().Low(roi, axis), 0.0f);
    };
    const float area = side(kX) * side(kY);
    int level = 0;
    while (level + 1 < count_ && area >= levels_[level + 1].least_area) ++level;
    return level;
  }

  DETOPS_INLINE SampleLayout<R> Layout(int level) const {
    SampleLayout<R> layout = finest_;
    layout.height = levels_[level].height;
    layout.width = levels_[level].width;
    layout.scale = levels_[level].scale;
    return layout;
  }
  DETOPS_INLINE SampleLayout<R> LayoutFor(int64_t roi) const { return Layout(LevelOf(roi)); }

 private:
  struct Level {
    double least_area;
    int64_t height, width;
    float scale;
  };

  static RoiSampleAttrs AsRoiAlign(const MultilevelAttrs& op) {
    RoiSampleAttrs attrs;
    static_cast<RoiGridAttrs&>(attrs) = op;
    attrs.method = "align";
    attrs.sampling_ratio = op.sampling_ratio;
    attrs.aligned = op.aligned;
    return attrs;
  }

  SampleLayout<R> finest_;
  int count_;
  Level levels_[MultilevelAttrs::kMaxLevels] = {};
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
