// Where each ROI op places a bin's samples, along one axis, and the taps that result (see
// common/bilinear/taps.h). Positions are measured in cells, and cell n has its value at position n.
//
// Neighbouring samples share cells, so 4 x 4 samples often need 9 reads and not 64. The functions
// here give a `list` either whole taps, by Add(tap), or each sample's two taps in ascending order,
// by Merge(low, high). The list keeps one tap for each cell, and none of weight 0: a NaN in such a
// cell must not reach the bin. The CPU and the GPU each have their own TapList.
#pragma once

#include "cc/common/bilinear/taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Linear interpolation along an axis of `size` cells. Each sample counts `weight`, and moves
// `speed` cells for a unit of offset.
template <typename R>
class Interpolation {
 public:
  DETOPS_INLINE Interpolation(int64_t size, R weight, R speed)
      : last_(static_cast<R>(size - 1)), weight_(weight), slope_(weight * speed) {}

  template <typename List>
  DETOPS_INLINE void Sample(R position, List& list) const {
    position = Clamp<R>(position, 0, last_);
    const auto cell = static_cast<int32_t>(position);
    const R fraction = position - static_cast<R>(cell);
    // On a cell's centre, and so where the position was clamped, the slope is 0.
    const R slope = fraction > 0 ? slope_ : 0;
    list.Merge({cell, (1 - fraction) * weight_, -slope}, {cell + 1, fraction * weight_, slope});
  }

 private:
  R last_, weight_, slope_;
};

// One axis of one ROI: its corners in the caller's units, its bins and the cells of the map.
struct Extent {
  float low, high;
  int64_t bins, size;

  DETOPS_INLINE float bin_count() const { return static_cast<float>(bins); }
};

// roi_pool(method="bilinear"): corners are fractions of the map, and a bin is one sample.
template <typename R, typename List>
DETOPS_INLINE void BilinearTaps(Extent extent, int64_t bin, List& list) {
  const auto last = static_cast<float>(extent.size - 1);
  float position;
  if (extent.bins == 1) {
    position = 0.5f * (extent.low + extent.high) * last;
  } else if (bin == extent.bins - 1) {
    position = extent.high * last;  // the sum below can round past the map's edge
  } else {
    const float step = (extent.high - extent.low) * last / (extent.bin_count() - 1);
    position = static_cast<float>(bin) * step + extent.low * last;
  }
  if (!(position >= 0 && position <= last)) return;
  const auto cell = static_cast<int32_t>(position);
  const R fraction = position - static_cast<R>(cell);
  list.Add({cell, 1 - fraction, 0});
  if (fraction > 0) list.Add({cell + 1, fraction, 0});
}

// roi_align: a bin is cut into `samples` equal parts, and is the mean of samples at their centres.
// One that is more than a cell off the map counts as 0; a nearer one is clamped to the map.
//
// With `aligned`, cell n covers the coordinates from n to n + 1, so its value lies at n + 0.5 and a
// coordinate's position is 0.5 less. With scale 1, the box from 2 to 6 in two bins of two samples
// has them at the positions 2, 3 and 4, 5. Without `aligned` they lie at 2.5, 3.5 and 4.5, 5.5, and
// a box is at least one cell long.
struct AlignedBins {
  static constexpr float kMaxSamples = 65536;

  DETOPS_INLINE AlignedBins(Extent extent, float scale, bool aligned, int64_t sampling_ratio) {
    const float shift = aligned ? 0.5f : 0;
    start = extent.low * scale - shift;
    const float length = extent.high * scale - shift - start;
    step = (aligned ? length : Max(1.0f, length)) / extent.bin_count();
    samples = sampling_ratio > 0 ? static_cast<float>(sampling_ratio) : std::ceil(step);
  }

  DETOPS_INLINE bool within_limit() const { return samples <= kMaxSamples; }

  template <typename R, typename List>
  DETOPS_INLINE void TapsOf(int64_t bin, int64_t size, List& list) const {
    if (!(samples >= 1 && within_limit())) return;
    const int count = static_cast<int>(samples);
    const float origin = start + static_cast<float>(bin) * step;
    const Interpolation<R> cells(size, R{1} / samples, 0);
    for (int n = 0; n < count; ++n) {
      const int sample = step < 0 ? count - 1 - n : n;  // a flipped box runs backwards
      const float position = origin + (static_cast<float>(sample) + 0.5f) * step / samples;
      if (position >= -1 && position <= static_cast<float>(size)) cells.Sample(position, list);
    }
  }

  float start, step, samples;
};

// R-FCN's bins: corners are rounded to pixels, both end pixels belong to the region, and it is at
// least 0.1 cells long.
struct RoundedBins {
  DETOPS_INLINE RoundedBins(Extent extent, float scale, float shift) {
    start = Round(extent.low) * scale - shift;
    length = Max((Round(extent.high) + 1) * scale - shift - start, 0.1f);
    step = length / extent.bin_count();
  }

  DETOPS_INLINE float Edge(int64_t bin) const { return static_cast<float>(bin) * step + start; }

  float start, length, step;
};

// psroi_pool: the mean of the cells that the bin touches.
template <typename R, typename List>
DETOPS_INLINE void AverageTaps(Extent extent, float scale, int64_t bin, List& list) {
  const RoundedBins bins(extent, scale, 0);
  const auto size = static_cast<float>(extent.size);
  const auto begin = static_cast<int32_t>(Clamp(std::floor(bins.Edge(bin)), 0.0f, size));
  const auto end = static_cast<int32_t>(Clamp(std::ceil(bins.Edge(bin + 1)), 0.0f, size));
  for (int32_t cell = begin; cell < end; ++cell) {
    list.Add({cell, 1 / static_cast<R>(end - begin), 0});
  }
}

// deformable_psroi_pool: the mean of the moved samples that are within half a cell of the map.
template <typename R, typename List>
DETOPS_INLINE void DeformableTaps(const RoundedBins& bins, int64_t bin, int64_t size, int samples,
                                  R offset, R offset_scale, List& list) {
  const R origin = bins.Edge(bin) + offset_scale * offset * bins.length;
  const float spacing = bins.step / static_cast<float>(samples);
  const auto position = [&](int sample) { return origin + static_cast<float>(sample) * spacing; };
  int begin = 0, end = samples;
  while (begin < end && !(position(begin) >= R{-0.5})) ++begin;
  while (begin < end && !(position(end - 1) <= static_cast<R>(size) - R{0.5})) --end;
  if (begin == end) return;
  const Interpolation<R> cells(size, 1 / static_cast<R>(end - begin), offset_scale * bins.length);
  for (int sample = begin; sample < end; ++sample) cells.Sample(position(sample), list);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
