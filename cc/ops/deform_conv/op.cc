#include "cc/ops/deform_conv/op.h"

#include <algorithm>

namespace detops {

int64_t ConvAxis::OutputSize(int64_t size) const {
  if (!Known(size)) return kUnknown;
  if (padding < 0) return (size + stride - 1) / stride;
  const int64_t slack = size + 2 * padding - ((taps - 1) * dilation + 1);
  return slack < 0 ? 0 : slack / stride + 1;
}

int64_t ConvAxis::PaddingBefore(int64_t size) const {
  if (padding >= 0) return padding;
  const int64_t reach = (OutputSize(size) - 1) * stride + (taps - 1) * dilation + 1;
  return std::max<int64_t>(reach - size, 0) / 2;
}

Dims<3> DeformSampleAttrs::ColumnsShape(const Inputs<float>& inputs) const {
  constexpr int64_t kLimit = 4096;
  for (const ConvAxis& axis : {y(), x()}) {
    RequireBetween("kernel_size", axis.taps, 1, kLimit);
    RequireBetween("strides", axis.stride, 1, kLimit);
    RequireBetween("dilation_rate", axis.dilation, 1, kLimit);
    RequireBetween("padding", axis.padding, -1, kLimit);
  }
  const Dims<4>& features = inputs.features.shape;
  const Dims<4>& offsets = inputs.offsets.shape;
  RequireMap(features);

  const int64_t taps = kernel_rows * kernel_cols;
  Require(!Known(offsets[3]) || (offsets[3] > 0 && offsets[3] % (2 * taps) == 0),
          "the channels of `offsets` must be a positive multiple of 2 x ", kernel_rows, " x ",
          kernel_cols, " = ", 2 * taps, ", but its shape is ", offsets, ".");
  const int64_t groups = Over(offsets[3], 2 * taps);
  Require(!Known(groups) || !Known(features[3]) || features[3] % groups == 0, "the ", groups,
          " offset groups of `offsets` must divide the ", features[3], " channels of `features`.");

  const int64_t rows = y().OutputSize(features[1]), cols = x().OutputSize(features[2]);
  RequireShape("offsets", offsets, {features[0], rows, cols, offsets[3]},
               "(batch, output rows, output columns, 2 x taps x offset groups)");
  if (inputs.mask.shape[3] > 0) {
    RequireShape("mask", inputs.mask.shape, {features[0], rows, cols, Times(groups, taps)},
                 "(batch, output rows, output columns, taps x offset groups)");
  }
  return {inputs.pixels.shape[0], taps, features[3]};
}

}  // namespace detops
