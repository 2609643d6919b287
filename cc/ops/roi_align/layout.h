// Which channels and offsets each bin reads, and where it lies in the pooled tensor.
//
// For roi_align, every bin reads all channels, and an image's map is one "plane". In a
// position-sensitive map, each bin of the grid reads channels of its own, which lie far apart. Such
// a map is first repacked into planes, one for each group cell and offset class, in which they are
// adjacent. After that, pooling a plane is the same work as roi_align.
#pragma once

#include "cc/ops/roi_align/op.h"

#include "cc/common/rois/rois.h"
#include "cc/ops/roi_align/geometry.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A bin of a ROI, for the channels of one offset class.
struct Bin {
  int64_t roi;
  int32_t row, col, offset_class;
};

// `bins` shared evenly among `parts`: the part of a bin, and the bins of a part.
DETOPS_INLINE int32_t PartOf(int32_t bin, int32_t bins, int32_t parts) {
  return bin * parts / bins;
}
DETOPS_INLINE Range BinsOf(int32_t part, int32_t bins, int32_t parts) {
  return {(part * bins + parts - 1) / parts, ((part + 1) * bins + parts - 1) / parts};
}

template <typename R>
struct SampleLayout {
  template <typename Args>
  SampleLayout(const RoiSampleAttrs& op, const Args& args)
      : rois(args.rois, args.features.shape[0]),
        offsets(args.offsets.shape[4] > 0 ? args.offsets.data : nullptr),
        sampling(op.sampling()),
        batch(args.features.shape[0]),
        height(op.MapShape(args.features.shape)[1]),
        width(op.MapShape(args.features.shape)[2]),
        channels(op.MapShape(args.features.shape)[3]),
        rows(static_cast<int32_t>(op.rows)),
        cols(static_cast<int32_t>(op.cols)),
        group_rows(static_cast<int32_t>(op.group_rows)),
        group_cols(static_cast<int32_t>(op.group_cols)),
        part_rows(offsets ? static_cast<int32_t>(args.offsets.shape[2]) : 1),
        part_cols(offsets ? static_cast<int32_t>(args.offsets.shape[3]) : 1),
        classes(offsets ? static_cast<int32_t>(args.offsets.shape[4] / 2) : 1),
        sampling_ratio(static_cast<int32_t>(op.sampling_ratio)),
        depth(channels / planes()),
        stride(repacked() && depth > 2 ? RoundUp(depth, 4) : depth),
        scale(op.spatial_scale),
        offset_scale(op.offset_scale),
        aligned(op.aligned) {}

  DETOPS_INLINE int64_t cells() const { return height * width; }
  DETOPS_INLINE int64_t groups() const { return int64_t{group_rows} * group_cols; }
  DETOPS_INLINE int64_t bins_per_roi() const { return int64_t{rows} * cols * classes; }

  // The planes of one image: [planes, height, width, stride], with `depth` channels in use. A
  // repacked plane's stride is padded to the GPU's packs of four channels.
  DETOPS_INLINE int64_t planes() const { return groups() * classes; }
  DETOPS_INLINE bool repacked() const { return planes() > 1; }
  DETOPS_INLINE int64_t plane_size() const { return cells() * stride; }
  DETOPS_INLINE int64_t image_size() const { return cells() * channels; }
  DETOPS_INLINE int64_t repacked_size() const { return planes() * plane_size(); }
  DETOPS_INLINE Plane PlaneAt(int64_t index) const { return {index * plane_size(), width, stride}; }
  DETOPS_INLINE int64_t PlaneOf(const Bin& bin) const {
    const int32_t group =
        PartOf(bin.row, rows, group_rows) * group_cols + PartOf(bin.col, cols, group_cols);
    return bin.offset_class * groups() + group;
  }
  // The bins that read a plane.
  Range RowsOf(int64_t plane) const {
    return BinsOf(static_cast<int32_t>(plane % groups() / group_cols), rows, group_rows);
  }
  Range ColsOf(int64_t plane) const {
    return BinsOf(static_cast<int32_t>(plane % group_cols), cols, group_cols);
  }
  // The channel of the map that is a plane's first; the others follow groups() apart.
  DETOPS_INLINE int64_t FirstChannel(int64_t plane) const {
    return plane / groups() * depth * groups() + plane % groups();
  }

  // Bins are numbered as they lie in the pooled tensor, where each has `depth` elements.
  DETOPS_INLINE int64_t IndexInRoi(const Bin& bin) const {
    return (int64_t{bin.row} * cols + bin.col) * classes + bin.offset_class;
  }
  DETOPS_INLINE int64_t Index(const Bin& bin) const {
    return bin.roi * bins_per_roi() + IndexInRoi(bin);
  }

  // Where the bin's x offset lies; its y offset follows.
  DETOPS_INLINE int64_t OffsetsAt(const Bin& bin) const {
    const int64_t part = (bin.roi * part_rows + PartOf(bin.row, rows, part_rows)) * part_cols +
                         PartOf(bin.col, cols, part_cols);
    return 2 * (part * classes + bin.offset_class);
  }

  // A ROI's tap lists. Without offsets, a row of bins shares one and so does a column.
  DETOPS_INLINE int64_t lists_per_roi() const { return offsets ? 2 * bins_per_roi() : rows + cols; }
  DETOPS_INLINE int64_t ListOf(const Bin& bin, Axis axis) const {
    if (offsets) return 2 * IndexInRoi(bin) + axis;
    return axis == kY ? bin.row : rows + bin.col;
  }

  // The most taps that a list can have.
  int64_t max_taps() const {
    const int64_t size = Max(height, width);
    if (sampling == Sampling::kBilinear) return 2;
    if (sampling == Sampling::kAverage || sampling_ratio == 0) return size;
    return Min<int64_t>(2 * sampling_ratio, size);
  }

  DETOPS_INLINE Extent ExtentOf(int64_t roi, Axis axis) const {
    return {rois.Low(roi, axis), rois.High(roi, axis), axis == kY ? rows : cols,
            axis == kY ? height : width};
  }
  DETOPS_INLINE AlignedBins Aligned(int64_t roi, Axis axis) const {
    return AlignedBins(ExtentOf(roi, axis), scale, aligned, sampling_ratio);
  }
  DETOPS_INLINE bool HasTooManySamples(int64_t roi) const {
    return sampling == Sampling::kAlign && rois.Image(roi) >= 0 &&
           !(Aligned(roi, kY).within_limit() && Aligned(roi, kX).within_limit());
  }
  DETOPS_INLINE bool IsBad(int64_t roi) const { return rois.IsBad(roi) || HasTooManySamples(roi); }
  DETOPS_INLINE RoundedBins Deformable(int64_t roi, Axis axis) const {
    return RoundedBins(ExtentOf(roi, axis), scale, 0.5f);
  }
  // NaN unless both of the bin's offsets are finite.
  DETOPS_INLINE R OffsetOf(const Bin& bin, Axis axis) const {
    if (!offsets) return 0;
    const R* pair = offsets + OffsetsAt(bin);
    return IsFinite(pair[0]) && IsFinite(pair[1]) ? pair[axis == kX ? 0 : 1] : NAN;
  }
  // Gives the bin's taps along `axis` to `list` (geometry.h). The map must have cells.
  template <typename List>
  DETOPS_INLINE void TapsOf(const Bin& bin, Axis axis, List& list) const {
    const Extent extent = ExtentOf(bin.roi, axis);
    const int64_t index = axis == kY ? bin.row : bin.col;
    switch (sampling) {
      case Sampling::kBilinear:
        return BilinearTaps<R>(extent, index, list);
      case Sampling::kAlign:
        return Aligned(bin.roi, axis).template TapsOf<R>(index, extent.size, list);
      case Sampling::kAverage:
        return AverageTaps<R>(extent, scale, index, list);
      case Sampling::kDeformable:
        const R offset = OffsetOf(bin, axis);
        if (offset != offset) return list.Add({0, NAN, NAN});
        return DeformableTaps<R>(Deformable(bin.roi, axis), index, extent.size, sampling_ratio,
                                 offset, offset_scale, list);
    }
  }

  Rois rois;
  const R* offsets;
  Sampling sampling;
  int64_t batch, height, width, channels;
  int32_t rows, cols, group_rows, group_cols, part_rows, part_cols, classes, sampling_ratio;
  int64_t depth, stride;
  float scale, offset_scale;
  bool aligned;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
