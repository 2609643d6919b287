// The GPU kernels of deform_conv2d's sampling and of its gradients.
//
// The plain algorithm is that of cpu.cc: each tap of each output pixel is one bilinear sample. Here
// up to eight threads share a sample, and each takes every eighth pack of four channels. The
// features' gradient is added with atomics (gpu/scatter.h).
#include "cc/ops/deform_conv/op.h"

#include "cc/common/bilinear/gpu.h"
#include "cc/gpu/nan.h"
#include "cc/ops/deform_conv/geometry.h"

namespace detops {
namespace {

// One sample of one offset group. Samples are numbered as they lie in `columns`, where each has
// `depth` elements.
template <typename R>
struct SampleRef {
  DETOPS_INLINE SampleRef(const DeformGeometry<R>& geometry, int64_t index) {
    const int64_t row = index / geometry.groups;
    group = index - row * geometry.groups;
    position = row / geometry.taps;
    tap = row - position * geometry.taps;
    pixel = geometry.PixelAt(position);
    plane = geometry.PlaneOf(pixel.image);
    plane.origin += group * geometry.depth;
  }

  int64_t position, tap, group;
  Pixel pixel;
  Plane plane;
};

template <typename R>
int64_t SampleCount(const DeformGeometry<R>& geometry) {
  return geometry.pixels.size() * geometry.samples_per_pixel();
}

// A few threads share a sample and each takes several packs, which spreads the cost of its
// geometry.
template <typename T>
int64_t LanesFor(const Rows<T>& rows) {
  return Min<int64_t>(rows.packs(), kSumLanes);
}

template <typename R, typename T, int kRank>
void FillBadPixelsWithNan(const Gpu& gpu, const DeformGeometry<R>& geometry,
                          const Out<T, kRank>& per_pixel) {
  FillRowsWithNan(gpu, per_pixel, geometry.pixels.size(),
                  [=] DETOPS_DEVICE(int64_t position) { return geometry.IsBad(position); });
}

template <typename T>
void Run(const Gpu& gpu, const DeformSample& op, const DeformSample::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  const Rows<const T> features(args.features.data, geometry.depth);
  const Rows<T> columns(args.columns.data, geometry.depth);
  const int64_t lanes = LanesFor(columns);
  gpu.ForEach(SampleCount(geometry), lanes, [=] DETOPS_DEVICE(int64_t index, int64_t lane) {
    const SampleRef<Real<T>> place(geometry, index);
    const auto sample = geometry.Masked(place.pixel, place.group, place.tap);
    for (int64_t pack = lane; pack < columns.packs(); pack += lanes) {
      columns.Write(index * geometry.depth, pack, Gather(features, place.plane, sample, pack));
    }
  });
  FillBadPixelsWithNan(gpu, geometry, args.columns);
}

template <typename T>
void Run(const Gpu& gpu, const DeformSampleGrad& op, const DeformSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const DeformGeometry<R> geometry(op, args);
  const Rows<const T> grads(args.grad.data, geometry.depth);
  const int64_t lanes = LanesFor(grads);
  const SumTarget<T> target = {args.features_grad.data, args.features.size(), geometry.depth,
                               geometry.depth, geometry.pixels.size() * geometry.taps};
  const BadImages bad(gpu, args.features.shape[0]);
  Scatter(gpu, target, SampleCount(geometry), lanes,
          [=] DETOPS_DEVICE(int64_t index, int64_t lane, const Sums<R>& sums) {
            const SampleRef<R> place(geometry, index);
            if (geometry.IsBad(place.position)) return bad.Mark(BadImages::kAll);
            const auto sample = geometry.Masked(place.pixel, place.group, place.tap);
            for (int64_t pack = lane; pack < grads.packs(); pack += lanes) {
              ScatterGrad(sums, place.plane, sample, pack,
                          grads.Read(index * geometry.depth, pack));
            }
          });
  FillImagesWithNan(gpu, args.features_grad, bad);
}

template <typename T>
void Run(const Gpu& gpu, const DeformSampleOffsetsGrad& op,
         const DeformSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  const DeformGeometry<R> geometry(op, args);
  const Rows<const T> features(args.features.data, geometry.depth);
  const Rows<const T> grads(args.grad.data, geometry.depth);
  gpu.SumLanes(
      SampleCount(geometry),
      [=] DETOPS_DEVICE(int64_t index, int lane) {
        const SampleRef<R> place(geometry, index);
        const auto sample = geometry.Unmasked(place.pixel, place.group, place.tap, true);
        Pack<R> derivatives{};
        for (int64_t pack = lane; pack < grads.packs(); pack += kSumLanes) {
          Differentiate(features, place.plane, sample, pack,
                        grads.Read(index * geometry.depth, pack), derivatives);
        }
        return derivatives;
      },
      [=] DETOPS_DEVICE(int64_t index, const Pack<R>& derivatives) {
        const SampleRef<R> place(geometry, index);
        geometry.WriteGradients(args, place.position, place.pixel,
                                geometry.SampleIndex(place.group, place.tap), derivatives);
      });
  FillBadPixelsWithNan(gpu, geometry, args.offsets_grad);
  FillBadPixelsWithNan(gpu, geometry, args.mask_grad);
}

}  // namespace

DETOPS_KERNEL(DeformSample)
DETOPS_KERNEL(DeformSampleGrad)
DETOPS_KERNEL(DeformSampleOffsetsGrad)

}  // namespace detops
