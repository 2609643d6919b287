// The raw ops behind deform_conv2d. They sample the map into columns (im2col), and TensorFlow's
// matrix product with the kernel does the rest.
//
// A call samples only the listed output pixels, so that the caller can bound its memory.
#pragma once

#include "cc/core/op.h"

namespace detops {

// The convolution along one axis.
struct ConvAxis {
  int64_t taps, stride, dilation, padding;  // padding -1: "same", as TensorFlow has it

  int64_t OutputSize(int64_t size) const;
  int64_t PaddingBefore(int64_t size) const;
};

struct DeformSampleAttrs : OpBase {
  int64_t kernel_rows = 1, kernel_cols = 1;
  int64_t stride_y = 1, stride_x = 1;
  int64_t dilation_y = 1, dilation_x = 1;
  int64_t padding_y = 0, padding_x = 0;
  DETOPS_FIELDS(kernel_rows, kernel_cols, stride_y, stride_x, dilation_y, dilation_x, padding_y,
                padding_x)

  const char* Function() const { return "deform_conv2d"; }
  ConvAxis y() const { return {kernel_rows, stride_y, dilation_y, padding_y}; }
  ConvAxis x() const { return {kernel_cols, stride_x, dilation_x, padding_x}; }

  template <typename T>
  struct Inputs {
    In<T, 4> features;       // [batch, height, width, channels]
    In<Real<T>, 4> offsets;  // [batch, rows, cols, offset_groups * taps * 2], y before x
    In<Real<T>, 4> mask;     // [batch, rows, cols, offset_groups * taps]; last axis 0: no mask
    In<int64_t, 1> pixels;   // flat indices into [batch, rows, cols]; -1 marks padding
  };

  // [pixels, taps, channels]
  Dims<3> ColumnsShape(const Inputs<float>& inputs) const;
  void RequireGrad(const Inputs<float>& inputs, const Dims<3>& grad) const {
    RequireShape("grad", grad, ColumnsShape(inputs), "(pixels, taps, channels)");
  }
};

struct DeformSample : DeformSampleAttrs {
  static constexpr const char* kName = "DeformSample";

  template <typename T>
  struct Args : Inputs<T> {
    Out<T, 3> columns;
    DETOPS_FIELDS(this->features, this->offsets, this->mask, this->pixels, columns)
  };

  void Infer(Args<float>& args) const { args.columns.shape = ColumnsShape(args); }
};

// The transpose of DeformSample. Of `features` it reads only the shape.
struct DeformSampleGrad : DeformSampleAttrs {
  static constexpr const char* kName = "DeformSampleGrad";

  template <typename T>
  struct Args : Inputs<T> {
    In<T, 3> grad;
    Out<T, 4> features_grad;
    DETOPS_FIELDS(this->features, this->offsets, this->mask, this->pixels, grad, features_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args, args.grad.shape);
    args.features_grad.shape = args.features.shape;
  }
};

// The gradients of the listed pixels' rows of `offsets` and `mask`.
struct DeformSampleOffsetsGrad : DeformSampleAttrs {
  static constexpr const char* kName = "DeformSampleOffsetsGrad";

  template <typename T>
  struct Args : Inputs<T> {
    In<T, 3> grad;
    Out<Real<T>, 2> offsets_grad;  // [pixels, offset_groups * taps * 2]
    Out<Real<T>, 2> mask_grad;     // [pixels, offset_groups * taps or 0]
    DETOPS_FIELDS(this->features, this->offsets, this->mask, this->pixels, grad, offsets_grad,
                  mask_grad)
  };

  void Infer(Args<float>& args) const {
    RequireGrad(args, args.grad.shape);
    args.offsets_grad.shape = {args.pixels.shape[0], args.offsets.shape[3]};
    args.mask_grad.shape = {args.pixels.shape[0], args.mask.shape[3]};
  }
};

}  // namespace detops
