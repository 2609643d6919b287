#include "cc/deform_sample/op.h"

#include "cc/core/by_image.h"
#include "cc/deform_sample/geometry.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

// Splits the positions in `pixels` among tasks.
template <typename R, typename Task>
void ForPixels(const Cpu& cpu, const DeformGeometry<R>& geometry, Task task) {
  geometry.Check();
  const int64_t cost = 4 * geometry.samples_per_pixel() * RoundUp(geometry.depth + 1, 16);
  cpu.ForRanges(geometry.pixels.size(), cost,
                [&](int64_t begin, int64_t end) { task(Range{begin, end}); });
}

// Calls visit(position in `pixels`, pixel, group, tap, offset of the tap's row of `columns`).
template <typename R, typename Visit>
DETOPS_INLINE void ForEachSample(const DeformGeometry<R>& geometry, Range positions, Visit visit) {
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const Pixel pixel = geometry.PixelAt(position);
    for (int64_t tap = 0; tap < geometry.taps; ++tap) {
      const int64_t row = (position * geometry.taps + tap) * geometry.channels;
      for (int64_t group = 0; group < geometry.groups; ++group) {
        visit(position, pixel, group, tap, row);
      }
    }
  }
}

// Nearly all samples have four cells, and for those the loops over the taps can be unrolled.
template <typename R, typename Use>
DETOPS_INLINE void WithTaps(const Footprint<TapPair<R>>& sample, Use use) {
  const auto& [ys, xs] = sample;
  if (ys.cells().size() + xs.cells().size() < 4) return use(sample);
  use(Footprint<std::array<Tap<R>, 2>>{{ys.low, ys.high}, {xs.low, xs.high}});
}

template <typename T>
void Run(const Cpu& cpu, const DeformSample& op, const DeformSample::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  const Reader<T> features(args.features);
  ForPixels(cpu, geometry, [&](Range positions) {
    const Writer<T> columns(args.columns, geometry.depth);
    const auto sample = [&](int64_t, const Pixel& pixel, int64_t group, int64_t tap,
                            int64_t row) DETOPS_INLINED {
      WithTaps(geometry.Masked(pixel, group, tap), [&](auto footprint) DETOPS_INLINED {
        Gather(features, geometry.PlaneOf(pixel.image), footprint, geometry.ChannelsOf(group),
               columns, row);
      });
    };
    ForEachSample(geometry, positions, sample);
  });
}

template <typename T>
void Run(const Cpu& cpu, const DeformSampleOffsetsGrad& op,
         const DeformSampleOffsetsGrad::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  const Reader<T> features(args.features), grad(args.grad);
  ForPixels(cpu, geometry, [&](Range positions) {
    const auto differentiate = [&](int64_t position, const Pixel& pixel, int64_t group, int64_t tap,
                                   int64_t row) DETOPS_INLINED {
      WithTaps(geometry.Bare(pixel, group, tap, true), [&](auto footprint) DETOPS_INLINED {
        geometry.WriteGradients(args, position, pixel, geometry.SampleIndex(group, tap),
                                Differentiate(features, geometry.PlaneOf(pixel.image), footprint,
                                              geometry.ChannelsOf(group), grad, row));
      });
    };
    ForEachSample(geometry, positions, differentiate);
  });
}

template <typename T>
void Run(const Cpu& cpu, const DeformSampleGrad& op, const DeformSampleGrad::Args<T>& args) {
  const DeformGeometry<Real<T>> geometry(op, args);
  geometry.Check();
  const Reader<T> grad(args.grad);
  const int64_t batch = args.features.shape[0], channels = geometry.channels;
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
    const MapToSum<T> map = {args.features_grad.data + geometry.PlaneOf(image).origin,
                             geometry.height, geometry.width, channels};
    SumTiles(inner, map, geometry.ChannelsOf(group), Cut::kRows, [&](const Tile<Real<T>>& tile) {
      for (int64_t position : positions[image]) {
        for (int64_t tap = 0; tap < geometry.taps; ++tap) {
          const auto sample = geometry.Masked(pixels[position], group, tap);
          if (!tile.Meets(sample.ys.cells())) continue;
          const int64_t row = (position * geometry.taps + tap) * channels;
          WithTaps(sample, [&](auto footprint) DETOPS_INLINED {
            Spread(tile, footprint, grad, row, row + 4 * channels);
          });
        }
      }
    });
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(DeformSample)
DETOPS_KERNEL(DeformSampleGrad)
DETOPS_KERNEL(DeformSampleOffsetsGrad)

}  // namespace detops
