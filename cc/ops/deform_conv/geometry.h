// Where each kernel tap of deformable convolution samples the map.
#pragma once

#include "cc/ops/deform_conv/op.h"

#include "cc/common/bilinear/tap_pair.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// An output pixel. A padding pixel has image -1.
struct Pixel {
  int64_t index, image;
  int64_t top, left;  // of the undeformed kernel
};

template <typename R>
struct DeformGeometry {
  using Sample = Footprint<TapPair<R>>;

  template <typename Args>
  DeformGeometry(const DeformSampleAttrs& op, const Args& args)
      : offsets(args.offsets),
        mask(args.mask.shape[3] > 0 ? args.mask.data : nullptr),
        pixels(args.pixels),
        height(args.features.shape[1]),
        width(args.features.shape[2]),
        channels(args.features.shape[3]),
        y(op.y()),
        x(op.x()),
        taps(y.taps * x.taps),
        groups(offsets.shape[3] / (2 * taps)),
        depth(channels / groups) {
    y.padding = y.PaddingBefore(height);
    x.padding = x.PaddingBefore(width);
  }

  DETOPS_INLINE int64_t outputs() const {
    return offsets.shape[0] * offsets.shape[1] * offsets.shape[2];
  }
  DETOPS_INLINE int64_t samples_per_pixel() const { return taps * groups; }

  DETOPS_INLINE bool IsBad(int64_t position) const {
    return pixels[position] < -1 || pixels[position] >= outputs();
  }

  // Padding for a bad index too.
  DETOPS_INLINE Pixel PixelAt(int64_t position) const {
    const int64_t index = pixels[position];
    if (index < 0 || index >= outputs()) return {-1, -1, 0, 0};
    const int64_t line = index / offsets.shape[2], image = line / offsets.shape[1];
    return {index, image, (line - image * offsets.shape[1]) * y.stride - y.padding,
            (index - line * offsets.shape[2]) * x.stride - x.padding};
  }

  void Check() const {
    for (int64_t n = 0; n < pixels.size(); ++n) {
      Require(!IsBad(n), "`pixels` row ", n, " is ", pixels[n], ", but there are ", outputs(),
              " output pixels.");
    }
  }

  DETOPS_INLINE Plane PlaneOf(int64_t image) const {
    return {image * height * width * channels, width, channels};
  }
  DETOPS_INLINE Range ChannelsOf(int64_t group) const {
    return {group * depth, (group + 1) * depth};
  }

  // A sample's place among a pixel's: in `mask`, and times two in `offsets`.
  DETOPS_INLINE int64_t SampleIndex(int64_t group, int64_t tap) const { return group * taps + tap; }

  DETOPS_INLINE R Gain(const Pixel& pixel, int64_t sample) const {
    return mask && pixel.image >= 0 ? mask[pixel.index * samples_per_pixel() + sample] : 1;
  }

  // Where one kernel position of one pixel samples the map. For padding, that is off the map.
  DETOPS_INLINE MapPosition<R> PositionOf(const Pixel& pixel, int64_t group, int64_t tap) const {
    if (pixel.image < 0 || height * width == 0) return {-1, -1};
    const R* shift = &offsets[2 * (pixel.index * samples_per_pixel() + SampleIndex(group, tap))];
    const int32_t row = static_cast<int32_t>(tap) / static_cast<int32_t>(x.taps);
    const int64_t top = pixel.top + row * y.dilation;
    const int64_t left = pixel.left + (tap - row * x.taps) * x.dilation;
    return {static_cast<R>(top) + shift[0], static_cast<R>(left) + shift[1]};
  }

  // The taps of that sample. With `slopes`, they also suit Differentiate().
  DETOPS_INLINE Sample Unmasked(const Pixel& pixel, int64_t group, int64_t tap, bool slopes) const {
    const MapPosition<R> at = PositionOf(pixel, group, tap);
    if (!(IsFinite(at.y) && IsFinite(at.x))) {
      const TapPair<R> not_a_number = {{0, NAN, NAN}, {}, 0, 1};
      return {not_a_number, not_a_number};
    }
    return {TapPair<R>::At(at.y, height, slopes), TapPair<R>::At(at.x, width, slopes)};
  }

  DETOPS_INLINE Sample Masked(const Pixel& pixel, int64_t group, int64_t tap) const {
    const Sample sample = Unmasked(pixel, group, tap, false);
    return {sample.ys.Times(Gain(pixel, SampleIndex(group, tap))), sample.xs};
  }

  // Writes the gradients of the sample from the derivatives of its Unmasked() footprint.
  template <typename Args, typename Derivatives>
  DETOPS_INLINE void WriteGradients(const Args& args, int64_t position, const Pixel& pixel,
                                    int64_t sample, const Derivatives& derivatives) const {
    const int64_t at = position * samples_per_pixel() + sample;
    args.offsets_grad[2 * at] = Gain(pixel, sample) * derivatives[kByOffsetY];
    args.offsets_grad[2 * at + 1] = Gain(pixel, sample) * derivatives[kByOffsetX];
    if (args.mask_grad.shape[1] > 0) args.mask_grad[at] = derivatives[kByGain];
  }

  In<R, 4> offsets;
  const R* mask;
  In<int64_t, 1> pixels;
  int64_t height, width, channels;
  ConvAxis y, x;  // with the padding before the map resolved
  int64_t taps, groups, depth;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
