// Takes a call of the sampling engine apart into images, and those into planes.
#pragma once

#include "cc/roi/cpu_images.h"
#include "cc/roi_sample/cpu_bins.h"
#include "cc/roi_sample/cpu_planes.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
class Batch : public SampleGeometry<R>, public RoisByImage {
 public:
  template <typename Args>
  Batch(const RoiSampleAttrs& op, const Args& args)
      : Batch(SampleGeometry<R>(op, args), args.features.shape) {}

  int64_t cost_per_plane() const { return CeilDiv(cost_per_image, this->planes()); }

 private:
  Batch(const SampleGeometry<R>& geometry, const Dims<4>& map)
      : SampleGeometry<R>(geometry),
        RoisByImage(geometry.rois, map, geometry.bins_per_roi(), geometry.depth) {
    if (this->sampling == Sampling::kAlign) CheckSamples();
  }

  void CheckSamples() const {
    for (int64_t roi = 0; roi < this->rois.count(); ++roi) {
      if (!this->HasTooManySamples(roi)) continue;
      Refuse(this->rois.Name(roi), ", ", Listed<float>{this->rois.Box(roi), 4},
             ", is past the limit of ", AlignedBins::kMaxSamples,
             " samples along a bin. Clip it to the image, or set `sampling_ratio`.");
    }
  }
};

// Calls read(cpu, planes, plane, bins) for each plane of each image that has ROIs.
template <typename T, typename Read>
void ReadPlanes(const Cpu& cpu, const Batch<Real<T>>& batch, const T* features, Read read) {
  cpu.ForParts(batch.batch, batch.cost_per_image, [&](const Cpu& image_cpu, int64_t image) {
    if (batch.rois_of[image].empty()) return;
    const T* map = features + image * batch.cells() * batch.channels;
    const int64_t size = batch.planes() * batch.plane_size();
    const Buffer<T> repacked(batch.repacked() ? size : 0);
    if (batch.repacked()) Repack(image_cpu, batch, map, repacked.data());
    const T* planes = batch.repacked() ? repacked.data() : map;
    const Reader<T> reader(planes, size);

    const auto read_plane = [&](const Cpu& plane_cpu, int64_t plane) {
      const PlaneBins<Real<T>> bins(plane_cpu, batch, batch.rois_of[image], planes, plane);
      read(plane_cpu, reader, batch.PlaneAt(plane), bins);
    };
    image_cpu.ForParts(batch.planes(), batch.cost_per_plane(), read_plane);
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
