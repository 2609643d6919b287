#include "cc/deform_sample/op.h"

#include "cc/deform_sample/geometry.h"
#include "cc/taps/gpu.h"

namespace detops {
namespace {

// One sample of one offset group.
struct Place {
  int64_t position, tap, group;
  Pixel pixel;
  Plane plane;
};

// Samples are numbered as they lie in `columns`, where each has `depth` elements.
template <typename R>
struct Samples : DeformGeometry<R> {
  template <typename Args>
  Samples(const DeformSampleAttrs& op, const Args& args)
      : DeformGeometry<R>(op, args), by_groups(this->groups), by_taps(this->taps) {}

  int64_t count() const { return this->pixels.size() * this->samples_per_pixel(); }

  DETOPS_DEVICE Place At(int64_t index) const {
    const auto [row, group] = by_groups.Divide(index);
    const auto [position, tap] = by_taps.Divide(row);
    const Pixel pixel = this->PixelAt(position);
    Plane plane = this->PlaneOf(pixel.image);
    plane.origin += group * this->depth;
    return {position, tap, group, pixel, plane};
  }

  Divisor by_groups, by_taps;
};

template <typename T>
void Run(const Gpu& gpu, const DeformSample& op, const DeformSample::Args<T>& args) {
  const Samples<Real<T>> samples(op, args);
  const Rows<const T> features(args.features.data, samples.depth);
  const Rows<T> columns(args.columns.data, samples.depth);
  const Strips strips(samples.count(), columns.packs());
  gpu.ForEach(strips.lines(), strips.lanes(), [=] DETOPS_DEVICE(int64_t line, int64_t lane) {
    const auto [index, strip] = strips.At(line, lane);
    const Place place = samples.At(index);
    Gather(features, place.plane, samples.Masked(place.pixel, place.group, place.tap), strip,
           columns, index * samples.depth);
  });
}

template <typename T>
void Run(const Gpu& gpu, const DeformSampleGrad& op, const DeformSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const Samples<R> samples(op, args);
  const Rows<const T> grads(args.grad.data, samples.depth);
  const Strips strips(samples.count(), grads.packs());
  const SumTarget<T> target = {args.features_grad.data, args.features.size(), samples.depth,
                               samples.depth, samples.pixels.size() * samples.taps};
  Scatter(gpu, target, strips.lines(), strips.lanes(),
          [=] DETOPS_DEVICE(int64_t line, int64_t lane, const auto& sums) {
            const auto [index, strip] = strips.At(line, lane);
            const Place place = samples.At(index);
            Spread(sums, place.plane, samples.Masked(place.pixel, place.group, place.tap), strip,
                   grads, index * samples.depth);
          });
}

template <typename T>
void Run(const Gpu& gpu, const DeformSampleOffsetsGrad& op,
         const DeformSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  const Samples<R> samples(op, args);
  const Rows<const T> features(args.features.data, samples.depth);
  const Rows<const T> grads(args.grad.data, samples.depth);
  gpu.SumLanes(
      samples.count(),
      [=] DETOPS_DEVICE(int64_t index, int lane) {
        const Place place = samples.At(index);
        Pack<R> derivatives{};
        Differentiate(features, place.plane,
                      samples.Bare(place.pixel, place.group, place.tap, true), lane, grads,
                      index * samples.depth, derivatives);
        return derivatives;
      },
      [=] DETOPS_DEVICE(int64_t index, const Pack<R>& derivatives) {
        const Place place = samples.At(index);
        samples.WriteGradients(args, place.position, place.pixel,
                               samples.SampleIndex(place.group, place.tap), derivatives);
      });
}

}  // namespace

DETOPS_KERNEL(DeformSample)
DETOPS_KERNEL(DeformSampleGrad)
DETOPS_KERNEL(DeformSampleOffsetsGrad)

}  // namespace detops
