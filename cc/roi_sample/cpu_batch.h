// Takes a call of the sampling engine apart into images, and those into planes.
#pragma once

#include "cc/core/by_image.h"
#include "cc/roi_sample/cpu_bins.h"
#include "cc/roi_sample/cpu_planes.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The geometry, with its ROIs checked and listed by image.
template <typename R>
class Batch : public SampleGeometry<R> {
 public:
  template <typename Args>
  Batch(const RoiSampleAttrs& op, const Args& args)
      : SampleGeometry<R>(op, args), rois_of(this->batch, Checked().count(), [&](int64_t roi) {
          return this->cells() > 0 ? this->rois.Image(roi) : -1;
        }) {}

  int64_t cost_per_bin() const { return 8 * RoundUp(this->depth, 8); }
  int64_t cost_per_plane() const { return CeilDiv(cost_per_image(), this->planes()); }
  int64_t cost_per_image() const {
    const int64_t rois = CeilDiv(this->rois.count(), Max<int64_t>(this->batch, 1));
    return this->cells() * this->channels + rois * this->bins_per_roi() * cost_per_bin();
  }

  const ItemsByImage rois_of;

 private:
  const Rois& Checked() const {
    this->rois.Check();
    if (this->sampling != Sampling::kAlign) return this->rois;
    for (int64_t roi = 0; roi < this->rois.count(); ++roi) {
      if (this->rois.Image(roi) < 0) continue;
      if (this->Aligned(roi, kY).within_limit() && this->Aligned(roi, kX).within_limit()) continue;
      Refuse(this->rois.Name(roi), ", ", Listed<float>{this->rois.Box(roi), 4},
             ", is past the limit of ", AlignedBins::kMaxSamples,
             " samples along a bin. Clip it to the image, or set `sampling_ratio`.");
    }
    return this->rois;
  }
};

// Calls read(cpu, planes, plane, bins) for each plane of each image that has ROIs.
template <typename T, typename Read>
void ReadPlanes(const Cpu& cpu, const Batch<Real<T>>& batch, const T* features, Read read) {
  cpu.ForParts(batch.batch, batch.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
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
