// The GPU kernels of rotated_roi_align and of its gradient.
//
// The plain algorithm is that of cpu.cc. A first launch finds each ROI's frame. Then a thread takes
// one bin for a pack of four channels. The gradient is added with atomics (gpu/scatter.h).
#include "cc/ops/rotated_roi_align/op.h"

#include "cc/common/bilinear/gpu.h"
#include "cc/common/rois/gpu_bad_rois.h"
#include "cc/ops/rotated_roi_align/geometry.h"
#include "cc/ops/swap_axes/gpu_transpose.h"

namespace detops {
namespace {

struct RotatedBins : RotatedGeometry {
  struct Frame {
    RotatedRoi roi;  // without samples for padding and for a bad ROI
    int32_t image;   // -1 for a bad ROI
  };

  RotatedBins(const Gpu& gpu, const RotatedGeometry& geometry)
      : RotatedGeometry(geometry), frames(gpu.Scratch<Frame>(rois.count())) {}

  int64_t count() const { return rois.count() * rows * cols; }

  DETOPS_DEVICE bool OfBadRoi(int64_t bin) const { return frames[bin / (rows * cols)].image < 0; }

  // Calls visit(plane, footprint) for each sample.
  template <typename R, typename Visit>
  DETOPS_DEVICE void ForEachSampleOf(int64_t bin, Visit visit) const {
    const int64_t line = bin / cols, roi = line / rows;
    const Frame frame = frames[roi];
    ForEachSample<R>(frame.roi, line - roi * rows, bin - line * cols,
                     [&](const auto& sample) { visit(PlaneOf(frame.image), sample); });
  }

  Frame* frames;
};

RotatedBins FindFrames(const Gpu& gpu, const RotatedGeometry& geometry) {
  const RotatedBins bins(gpu, geometry);
  ForEach(gpu, bins.rois.count(), [=] DETOPS_DEVICE(int64_t roi) {
    const auto image = static_cast<int32_t>(bins.rois.Image(roi));
    bins.frames[roi] = {{}, bins.IsBad(roi) ? -1 : 0};
    if (image >= 0 && !bins.IsBad(roi) && bins.height * bins.width > 0) {
      bins.frames[roi] = {bins.RoiAt(roi), image};
    }
  });
  return bins;
}

template <typename T>
void PoolRotated(const Gpu& gpu, const RotatedBins& bins, const T* features, T* target) {
  using R = Real<T>;
  const Rows<const T> map(features, bins.channels);
  const Rows<T> pooled(target, bins.channels);
  gpu.ForEach(bins.count(), pooled.packs(), [=] DETOPS_DEVICE(int64_t bin, int64_t pack) {
    Pack<R> sum{};
    bins.ForEachSampleOf<R>(bin, [&](Plane plane, const Footprint<TapPair<R>>& sample) {
      sum = MulAdd(R{1}, Gather(map, plane, sample, pack), sum);
    });
    pooled.Write(bin * bins.channels, pack, bins.OfBadRoi(bin) ? NanPack<R>() : sum);
  });
}

template <typename T>
void Run(const Gpu& gpu, const RotatedRoiAlign& op, const RotatedRoiAlign::Args<T>& args) {
  const RotatedBins bins = FindFrames(gpu, RotatedGeometry(op, args));
  InChannelsLast(gpu, op.channels_first, args.features, args.pooled,
                 [&](const T* features, T* pooled) { PoolRotated(gpu, bins, features, pooled); });
}

template <typename T>
void SumRotated(const Gpu& gpu, const RotatedBins& bins, const T* bin_grads, T* features_grad) {
  using R = Real<T>;
  const Rows<const T> grads(bin_grads, bins.channels);
  // Adaptive samples are over half a cell apart, so that few of a bin's reach any one cell.
  const auto ratio = static_cast<int64_t>(bins.sampling_ratio);
  const int64_t most_samples = ratio > 0 ? ratio * ratio : 128;
  const int64_t size = bins.batch * bins.height * bins.width * bins.channels;
  const SumTarget<T> target = {features_grad, size, bins.channels, bins.channels,
                               bins.count() * most_samples};
  Scatter(gpu, target, bins.count(), grads.packs(),
          [=] DETOPS_DEVICE(int64_t bin, int64_t pack, const Sums<R>& sums) {
            const Pack<R> grad = grads.Read(bin * bins.channels, pack);
            bins.ForEachSampleOf<R>(bin, [&](Plane plane, const Footprint<TapPair<R>>& sample) {
              ScatterGrad(sums, plane, sample, pack, grad);
            });
          });
}

template <typename T>
void Run(const Gpu& gpu, const RotatedRoiAlignGrad& op, const RotatedRoiAlignGrad::Args<T>& args) {
  const RotatedBins bins = FindFrames(gpu, RotatedGeometry(op, args));
  InChannelsLast(gpu, op.channels_first, args.grad, args.features_grad,
                 [&](const T* grad, T* sums) { SumRotated(gpu, bins, grad, sums); });
  FillImagesWithNan(gpu, args.features_grad, ImagesOfBadRois(gpu, bins, bins.batch));
}

}  // namespace

DETOPS_KERNEL(RotatedRoiAlign)
DETOPS_KERNEL(RotatedRoiAlignGrad)

}  // namespace detops
