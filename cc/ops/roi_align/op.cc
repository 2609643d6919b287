#include "cc/ops/roi_align/op.h"

namespace detops {

Sampling RoiSampleAttrs::sampling() const {
  if (method == "bilinear") return Sampling::kBilinear;
  if (method == "align") return Sampling::kAlign;
  if (method == "average") return Sampling::kAverage;
  Require(method == "deformable", "`method` must be bilinear, align, average or deformable, ",
          "but it is \"", method, "\".");
  return Sampling::kDeformable;
}

const char* RoiSampleAttrs::Function() const {
  if (method == "align") return "roi_align";
  if (method == "average") return "psroi_pool";
  return method == "deformable" ? "deformable_psroi_pool" : "roi_pool";
}

Dims<5> RoiSampleAttrs::SampledShape(const Dims<4>& given, const Dims<3>& rois,
                                     const Dims<5>& offsets) const {
  const Dims<4> features = MapShape(given);
  const Dims<5> grid = PooledShape(features, rois);
  const bool deformable = sampling() == Sampling::kDeformable;
  RequireBetween("sampling_ratio", sampling_ratio, deformable ? 1 : 0, kMaxSamplingRatio);
  RequireBetween("group_size", group_rows, 1, kMaxSide);
  RequireBetween("group_size", group_cols, 1, kMaxSide);
  Require(std::isfinite(offset_scale), "`offset_scale` must be finite, but it is ", offset_scale,
          ".");

  const int64_t groups = group_rows * group_cols;
  Require(!Known(features[3]) || features[3] % groups == 0,
          "the channels of `features` must be a multiple of the group size ", group_rows, " x ",
          group_cols, " = ", groups, ", but its shape is ", features,
          ". If it is channels-first, pass data_format=\"channels_first\".");
  const int64_t channels = Over(features[3], groups);

  if (offsets[4] > 0) {
    Require(deformable, "`offsets` must be empty for the method \"", method,
            "\", but its shape is ", offsets, ".");
    Require(Agree(offsets[0], rois[0]), "`offsets` is for ", offsets[0],
            " images, but `rois` is for ", rois[0], ".");
    Require(Agree(offsets[1], rois[1]), "`offsets` must have a row for each of the ", rois[1],
            " `rois`, but it has ", offsets[1], ".");
    Require(offsets[2] != 0 && offsets[3] != 0 && offsets[2] <= kMaxSide && offsets[3] <= kMaxSide,
            "the part size of `offsets` must be from 1 to the limit of ", kMaxSide, ", but it is ",
            Dims<2>{offsets[2], offsets[3]}, ".");
    Require(offsets[4] % 2 == 0, "the last axis of `offsets` must hold an x and a y for each ",
            "class, but it has size ", offsets[4], ".");
    Require(!Known(channels) || channels % (offsets[4] / 2) == 0, "the ", offsets[4] / 2,
            " classes of `offsets` must divide the ", channels, " output channels.");
  }
  Require(!channels_first || (groups == 1 && offsets[4] <= 0),
          "`channels_first` needs one group and no `offsets`, ", "but there are ", groups,
          " groups, and `offsets` has shape ", offsets, ".");
  return InLayout({grid[0], grid[1], rows, cols, channels});
}

Dims<5> MultilevelAttrs::AlignedShape(const Inputs<float>& inputs) const {
  RequireBetween("levels", levels, 1, kMaxLevels);
  RequireBetween("sampling_ratio", sampling_ratio, 0, kMaxSamplingRatio);
  RequireBetween("canonical_level", canonical_level, -64, 64);
  Require(std::isfinite(canonical_size) && canonical_size > 0,
          "`canonical_size` must be positive and finite, but it is ", canonical_size, ".");
  Dims<4> finest = inputs.level0.shape;
  for (int level = 1; level < levels; ++level) {
    const Dims<4> map = inputs.maps()[level].shape;
    RequireMap(map);
    Require(Agree(map[0], finest[0]) && Agree(map[3], finest[3]),
            "all `features` must have the same batch size and channels, but level 0 has shape ",
            finest, " and level ", level, " has shape ", map, ".");
    finest = {Either(finest[0], map[0]), finest[1], finest[2], Either(finest[3], map[3])};
  }
  return PooledShape(finest, inputs.rois.shape);
}

}  // namespace detops
