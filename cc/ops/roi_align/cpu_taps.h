// Finds the taps of all bins that read one plane of one image, once for all channels.
#pragma once

#include "cc/ops/roi_align/cpu_deformable_taps.h"
#include "cc/ops/roi_align/pyramid.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Lists a call's ROIs by image. It raises an error for a bad one.
template <typename R>
RoisByImage CheckedRois(const SampleLayout<R>& layout) {
  const Dims<4> map = {layout.batch, layout.height, layout.width, layout.channels};
  RoisByImage rois(layout.rois, map, layout.bins_per_roi(), layout.depth);
  for (int64_t roi = 0; roi < layout.rois.count(); ++roi) {
    if (layout.HasTooManySamples(roi)) layout.rois.RefuseSamples(roi, AlignedBins::kMaxSamples);
  }
  return rois;
}

// The same for a pyramid. A level of an image has the list `image * levels + level`.
template <typename R>
ItemsByImage CheckedRois(const Pyramid<R>& pyramid) {
  const Rois& rois = pyramid.rois();
  rois.Check();
  return {pyramid.Layout(0).batch * pyramid.count(), rois.count(), [&](int64_t roi) -> int64_t {
            const SampleLayout<R> layout = pyramid.LayoutFor(roi);
            if (layout.HasTooManySamples(roi)) rois.RefuseSamples(roi, AlignedBins::kMaxSamples);
            if (rois.Image(roi) < 0 || layout.cells() == 0) return -1;
            return rois.Image(roi) * pyramid.count() + pyramid.LevelOf(roi);
          }};
}

// For Cpu::ForParts: one image's share of a call whose pooled tensor has `size` elements.
template <typename R>
int64_t CostOfImage(const Pyramid<R>& pyramid, int64_t size) {
  const SampleLayout<R> finest = pyramid.Layout(0);
  return finest.image_size() + CostOfBin(size / Max<int64_t>(finest.batch, 1));
}

// For Cpu::ForParts.
template <typename R>
int64_t CostOfPlane(const SampleLayout<R>& layout, Span<int64_t> rois) {
  const int64_t bins = CeilDiv(rois.size() * layout.bins_per_roi(), layout.planes());
  return layout.plane_size() + bins * CostOfBin(layout.depth);
}

template <typename R>
class PlaneTaps {
 public:
  PlaneTaps(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois, int64_t plane)
      : layout_(layout),
        rois_(rois),
        rows_(layout.RowsOf(plane)),
        cols_(layout.ColsOf(plane)),
        roi_spans_(SpansOfOneRoi(static_cast<int32_t>(plane / layout.groups()))),
        spans_(roi_count() * spans_per_roi()) {
    std::mutex mutex;
    cpu.ForRanges(roi_count(), kCostOfSpan * spans_per_roi(), [&](int64_t begin, int64_t end) {
      std::vector<Tap<R>> taps = FindTaps({begin, end});
      const std::lock_guard lock(mutex);
      taps_.push_back(std::move(taps));
    });
  }

  MapBins<TapSpan<R>> bins() const {
    double taps = 0;
    for (const auto& some : taps_) taps += some.size();
    const double mean_taps = taps / Max<int64_t>(roi_count() * spans_per_roi(), 1);
    const int64_t bins = roi_count() * rows_.size() * cols_.size();
    const double reads = bins * mean_taps * mean_taps;
    if (layout_.offsets) return {spans_.data(), bins, 1, 1, layout_.height, layout_.width, reads};
    return {spans_.data(),  roi_count(),   rows_.size(), cols_.size(),
            layout_.height, layout_.width, reads};
  }

 private:
  // For Cpu::ForRanges, and for the store's first size: two samples have at most four taps.
  static constexpr int64_t kCostOfSpan = 64, kUsualTaps = 4;

  struct BinAxis {
    Bin bin;  // of ROI 0
    Axis axis;
  };

  int64_t roi_count() const { return rois_.size(); }
  int64_t spans_per_roi() const { return static_cast<int64_t>(roi_spans_.size()); }

  // In the order of MapBins. Offsets move each bin on its own, so each is then a 1 x 1 grid.
  std::vector<BinAxis> SpansOfOneRoi(int32_t offset_class) const {
    std::vector<BinAxis> spans;
    if (rois_.size() == 0) return spans;
    const auto add = [&](int64_t row, int64_t col, Axis axis) {
      spans.push_back(
          {{0, static_cast<int32_t>(row), static_cast<int32_t>(col), offset_class}, axis});
    };
    if (layout_.offsets) {
      for (int64_t row = rows_.begin; row < rows_.end; ++row) {
        for (int64_t col = cols_.begin; col < cols_.end; ++col) {
          add(row, col, kY);
          add(row, col, kX);
        }
      }
    } else {
      for (int64_t row = rows_.begin; row < rows_.end; ++row) add(row, cols_.begin, kY);
      for (int64_t col = cols_.begin; col < cols_.end; ++col) add(rows_.begin, col, kX);
    }
    return spans;
  }

  // Fills in the spans of these of the image's ROIs, and returns the taps that they point to.
  std::vector<Tap<R>> FindTaps(Range range) const {
    const SampleLayout<R> layout = layout_;  // A copy, which the stores below cannot alias.
    const int64_t room = layout.max_taps() + TapList<R>::kSpareRoom;
    TapSpan<R>* span = &spans_[range.begin * spans_per_roi()];
    const int64_t usual = Min(layout.max_taps(), kUsualTaps);
    TapStore<R> store(span, usual * range.size() * spans_per_roi() + room);
    DeformableTapsInLanes<R> in_lanes(layout, store);
    const bool uses_lanes = in_lanes.is_usable();
    for (int64_t n = range.begin; n < range.end; ++n) {
      for (auto [bin, axis] : roi_spans_) {
        bin.roi = rois_[n];
        span++->index = axis == kY ? layout.Index({bin.roi, bin.row, 0, bin.offset_class})
                                   : int64_t{bin.col} * layout.classes;
        if (uses_lanes) {
          in_lanes.Add(bin, axis);
        } else {
          TapList<R> list(store.Reserve(room));
          layout.TapsOf(bin, axis, list);
          store.EndSpan(list.Finish());
        }
      }
    }
    if (uses_lanes) in_lanes.Flush();
    return store.Finish();
  }

  const SampleLayout<R>& layout_;
  const Span<int64_t> rois_;
  const Range rows_, cols_;  // the part of each ROI's grid that reads this plane
  const std::vector<BinAxis> roi_spans_;
  const Buffer<TapSpan<R>> spans_;
  std::vector<std::vector<Tap<R>>> taps_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
