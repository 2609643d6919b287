// What all ROI ops take: a map, a list of regions and the size of the grid to pool them onto.
//
// `rois` is float32, either [1, R, 5] with rows (image, x1, y1, x2, y2), where image -1 marks
// padding, or [batch, R, 4]. A rotated box has five coordinates in place of those four. The pooled
// tensor is [1 or batch, R, rows, cols, channels].
#pragma once

#include <cmath>

#include "cc/core/op.h"

namespace detops {

struct RoiGridAttrs : OpBase {
  static constexpr int64_t kMaxSide = 4096, kMaxSamplingRatio = 1024;

  int64_t rows = 1, cols = 1;
  float spatial_scale = 1;

  static std::vector<PaddedAxis> PaddedAxes() {
    return {{"rois", 1, -1}, {"offsets", 1}, {"grad", 1}, {"pooled", 1}, {"offsets_grad", 1}};
  }

  Dims<5> PooledShape(const Dims<4>& features, const Dims<3>& rois, int64_t coordinates = 4) const {
    RequireBetween("output_size", rows, 1, kMaxSide);
    RequireBetween("output_size", cols, 1, kMaxSide);
    Require(std::isfinite(spatial_scale) && spatial_scale > 0,
            "`spatial_scale` must be positive and finite, but it is ", spatial_scale, ".");
    RequireMap(features);
    Require(Agree(rois[2], coordinates) || Agree(rois[2], coordinates + 1),
            "the last axis of `rois` must have size ", coordinates, " or ", coordinates + 1,
            ", but it has size ", rois[2], ".");
    Require(rois[2] != coordinates || Agree(rois[0], features[0]), "`rois` has boxes for ", rois[0],
            " images, but `features` has shape ", features, ".");
    return {rois[0], rois[1], rows, cols, features[3]};
  }

  static void RequireGrad(const Dims<5>& grad, const Dims<5>& pooled) {
    RequireShape("grad", grad, pooled, "(lists, rois, rows, cols, channels)");
  }
};

// For the ops that also take the channels before the rows and columns, in the map and in the pooled
// tensor.
struct RoiLayoutAttrs : RoiGridAttrs {
  bool channels_first = false;

  // [batch, height, width, channels]
  Dims<4> MapShape(const Dims<4>& features) const {
    return channels_first ? Dims<4>{features[0], features[2], features[3], features[1]} : features;
  }

  // `pooled` is channels-last.
  Dims<5> InLayout(const Dims<5>& pooled) const {
    return channels_first ? Dims<5>{pooled[0], pooled[1], pooled[4], rows, cols} : pooled;
  }
};

}  // namespace detops
