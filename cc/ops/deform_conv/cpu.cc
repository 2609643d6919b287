// The CPU kernels of deform_conv2d's sampling and of its gradients.
//
// The plain algorithm, for each output pixel, position k in the kernel, and offset group:
//
//   columns[pixel, k, group's channels] = mask * bilinear sample of features at k's place + offset
//
// The code calls k a `tap`, as filters do. geometry.h finds the sample's four cells, and
// common/bilinear/cpu.h has their weighted sum, its transpose and its derivatives.
//
// With many channels, the matrix product takes most of a call's time. With few, two steps pay
// (docs/architecture.md has the method):
//
//   1. The loops are unrolled for a sample with all four cells on the map, as nearly all are (3
//      channels: 1.4x).
//   2. The forward pass finds such a sample's taps with no cases for the map's edges
//      (3 channels: 1.35x).
#include "cc/ops/deform_conv/op.h"

#include "cc/common/bilinear/cpu.h"
#include "cc/core/by_image.h"
#include "cc/ops/deform_conv/geometry.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// For Cpu::ForRanges. A sample reads four cells.
template <typename R>
int64_t CostOfPixel(const DeformGeometry<R>& geometry) {
  return 4 * geometry.samples_per_pixel() * RoundUp(geometry.depth + 1, 16);
}

// Where a tap's row starts in `columns`. `position` is the pixel's place in `pixels`.
template <typename R>
DETOPS_INLINE int64_t RowOf(const DeformGeometry<R>& geometry, int64_t position, int64_t tap) {
  return (position * geometry.taps + tap) * geometry.channels;
}

template <typename R>
DETOPS_INLINE bool IsBetweenCells(R position, int64_t size) {
  return position > 0 && position < static_cast<R>(size - 1) && position > std::floor(position);
}

// The taps of TapPair::At() for such a position. A compiler keeps this form in registers.
template <typename R>
DETOPS_INLINE TwoTaps<R> TapsAround(R position, R gain = 1) {
  const R floor = std::floor(position), fraction = position - floor;
  const auto cell = static_cast<int32_t>(floor);
  return {{{cell, (1 - fraction) * gain, 0}, {cell + 1, fraction * gain, 0}}};
}

template <typename T>
void Run(const Cpu& cpu, const DeformSample& op, const DeformSample::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  geometry.Check();
  const Reader<T> features(args.features);
  cpu.ForRanges(geometry.pixels.size(), CostOfPixel(geometry), [&](int64_t begin, int64_t end) {
    const Writer<T> columns(args.columns, geometry.depth);
    for (int64_t position = begin; position < end; ++position) {
      const Pixel pixel = geometry.PixelAt(position);
      for (int64_t tap = 0; tap < geometry.taps; ++tap) {
        for (int64_t group = 0; group < geometry.groups; ++group) {
          const auto [y, x] = geometry.PositionOf(pixel, group, tap);
          const Plane plane = geometry.PlaneOf(pixel.image);
          const Range channels = geometry.ChannelsOf(group);
          const int64_t row = RowOf(geometry, position, tap);
          if (IsBetweenCells(y, geometry.height) && IsBetweenCells(x, geometry.width)) {
            const Real<T> gain = geometry.Gain(pixel, geometry.SampleIndex(group, tap));
            const Footprint<TwoTaps<Real<T>>> sample = {TapsAround(y, gain), TapsAround(x)};
            Gather(features, plane, sample, channels, columns, row);
          } else {
            Gather(features, plane, geometry.Masked(pixel, group, tap), channels, columns, row);
          }
        }
      }
    }
  });
}

template <typename T>
void Run(const Cpu& cpu, const DeformSampleOffsetsGrad& op,
         const DeformSampleOffsetsGrad::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  geometry.Check();
  const Reader<T> features(args.features), grad(args.grad);
  cpu.ForRanges(geometry.pixels.size(), CostOfPixel(geometry), [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      const Pixel pixel = geometry.PixelAt(position);
      for (int64_t tap = 0; tap < geometry.taps; ++tap) {
        for (int64_t group = 0; group < geometry.groups; ++group) {
          const auto sample = geometry.Unmasked(pixel, group, tap, true);
          const Plane plane = geometry.PlaneOf(pixel.image);
          const Range channels = geometry.ChannelsOf(group);
          const int64_t row = RowOf(geometry, position, tap);
          const auto derivatives =
              HasFourCells(sample)
                  ? Differentiate(features, plane, Unrolled(sample), channels, grad, row)
                  : Differentiate(features, plane, sample, channels, grad, row);
          geometry.WriteGradients(args, position, pixel, geometry.SampleIndex(group, tap),
                                  derivatives);
        }
      }
    }
  });
}

// Sums the gradient of one offset group's channels of `map`, from these of `pixels`.
template <typename T, typename R>
void SumGroup(const Cpu& cpu, const DeformGeometry<R>& geometry, const std::vector<Pixel>& pixels,
              const std::vector<int64_t>& positions, int64_t group, const Reader<T>& grad, T* map) {
  constexpr int64_t kRowsAhead = 4;  // to prefetch
  const MapSlices<T> slices(
      cpu, {map, geometry.height, geometry.width, geometry.channels, geometry.ChannelsOf(group)},
      SliceBy::kRows);
  cpu.ForEach(slices.count(), [&](int64_t slice) {
    const SliceSums<T> sums(slices, slice);
    for (int64_t position : positions) {
      for (int64_t tap = 0; tap < geometry.taps; ++tap) {
        const auto sample = geometry.Masked(pixels[position], group, tap);
        if (!sums.slice().Meets(sample.ys.cells())) continue;
        const int64_t row = RowOf(geometry, position, tap);
        const int64_t later_row = row + kRowsAhead * geometry.channels;
        HasFourCells(sample) ? ScatterGrad(sums.slice(), Unrolled(sample), grad, row, later_row)
                             : ScatterGrad(sums.slice(), sample, grad, row, later_row);
      }
    }
    sums.Store();
  });
}

template <typename T>
void Run(const Cpu& cpu, const DeformSampleGrad& op, const DeformSampleGrad::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  geometry.Check();
  const Reader<T> grad(args.grad);
  const int64_t batch = args.features.shape[0];
  std::vector<Pixel> pixels(geometry.pixels.size());
  for (size_t position = 0; position < pixels.size(); ++position) {
    pixels[position] = geometry.PixelAt(static_cast<int64_t>(position));
  }
  const ItemsByImage positions(batch, geometry.pixels.size(),
                               [&](int64_t position) { return pixels[position].image; });

  const int64_t parts = batch * geometry.groups;
  const int64_t cost = (args.features.size() + 4 * args.grad.size()) / parts;
  cpu.ForParts(parts, cost, [&](const Cpu& inner, int64_t part) {
    const int64_t image = part / geometry.groups, group = part % geometry.groups;
    SumGroup(inner, geometry, pixels, positions[image], group, grad,
             args.features_grad.data + geometry.PlaneOf(image).origin);
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(DeformSample)
DETOPS_KERNEL(DeformSampleGrad)
DETOPS_KERNEL(DeformSampleOffsetsGrad)

}  // namespace detops
