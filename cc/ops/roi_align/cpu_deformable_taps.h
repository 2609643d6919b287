// Only for deformable_psroi_pool: DeformableTaps (geometry.h) with a span in each vector lane, and
// with the same bits. Each deformable bin has taps of its own and few channels, so finding them one
// span at a time takes as long as the sums.
#pragma once

#include "cc/ops/roi_align/cpu_tap_list.h"
#include "cc/ops/roi_align/layout.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Float64 has no such path.
template <typename R>
struct DeformableTapsInLanes {
  DeformableTapsInLanes(const SampleLayout<R>&, TapStore<R>&) {}

  bool is_usable() const { return false; }
  void Add(const Bin&, Axis) {}
  void Flush() {}
};

template <>
class DeformableTapsInLanes<float> {
  // The default sampling ratio. The work grows with its square.
  static constexpr int kSamples = 4, kStep = kLanes<float>;

 public:
  DeformableTapsInLanes(const SampleLayout<float>& layout, TapStore<float>& store)
      : layout_(layout), store_(store) {}

  bool is_usable() const {
    return layout_.sampling == Sampling::kDeformable && layout_.sampling_ratio <= kSamples;
  }

  DETOPS_INLINE void Add(const Bin& bin, Axis axis) {
    const RoundedBins bins = layout_.Deformable(bin.roi, axis);
    edges_[count_] = bins.Edge(axis == kY ? bin.row : bin.col);
    lengths_[count_] = bins.length;
    steps_[count_] = bins.step;
    offsets_[count_] = layout_.OffsetOf(bin, axis);
    map_sizes_[count_] = layout_.ExtentOf(bin.roi, axis).size;
    if (++count_ == kStep) Flush();
  }

  // Gives the store the spans that were added. It must follow the last Add().
  [[gnu::noinline]] void Flush() {
    RecordUse(FastPath::kVectorTaps);
    const TapLanes taps = Interpolate();
    // Each field of each tap is a vector. Transposing them puts each span's taps together.
    static_assert(offsetof(Tap<float>, weight) == 4 && sizeof(Tap<float>) == 12);
    Square<float> squares[CeilDiv(3 * 2 * kSamples, kStep)] = {};
    const auto field = [&](int n) -> Vec<float>& { return squares[n / kStep][n % kStep]; };
    for (int n = 0; n < 2 * kSamples; ++n) {
      field(3 * n) = BitCast<Vec<float>>(taps.cells[n]);
      field(3 * n + 1) = taps.weights[n];
      field(3 * n + 2) = taps.slopes[n];
    }
    for (Square<float>& square : squares) Transpose<float>(square);

    for (int lane = 0; lane < count_; ++lane) {
      Tap<float>* first = store_.Reserve(CeilDiv(sizeof squares / kStep, sizeof(Tap<float>)));
      float* target = reinterpret_cast<float*>(first);
      for (const Square<float>& square : squares) {
        Store(target, square[lane]);
        target += kStep;
      }
      const int32_t size = taps.sizes[lane];
      store_.EndSpan(taps.has_zero_weight[lane] ? DropZeroWeights(first, size) : size);
    }
    count_ = 0;
  }

 private:
  // A TapList in each lane.
  struct TapLanes {
    Vec<int32_t> cells[2 * kSamples], sizes, has_zero_weight;
    Vec<float> weights[2 * kSamples], slopes[2 * kSamples];

    // Adds to the taps at `places`, which are below `limit`. A negative place adds nothing.
    DETOPS_INLINE void Add(Vec<int32_t> places, int limit, Vec<int32_t> cell, Vec<float> weight,
                           Vec<float> slope) {
      for (int n = 0; n < limit; ++n) {
        cells[n] = places == n ? cell : cells[n];
        weights[n] = places == n ? weights[n] + weight : weights[n];
        slopes[n] = places == n ? slopes[n] + slope : slopes[n];
      }
    }
  };

  static DETOPS_INLINE Vec<float> ToFloat(Vec<int32_t> whole) {
    return __builtin_convertvector(whole, Vec<float>);
  }

  DETOPS_INLINE TapLanes Interpolate() const {
    const Vec<float> offset = Load(offsets_), length = Load(lengths_);
    const Vec<float> origin = Load(edges_) + layout_.offset_scale * offset * length;
    const Vec<float> spacing = Load(steps_) / static_cast<float>(layout_.sampling_ratio);
    const Vec<float> far_edge = ToFloat(Load(map_sizes_)) - 0.5f,
                     last = ToFloat(Load(map_sizes_) - 1);

    Vec<float> positions[kSamples];
    Vec<int32_t> inside[kSamples], count{};
    for (int n = 0; n < kSamples; ++n) {
      positions[n] = origin + static_cast<float>(n) * spacing;
      inside[n] = (positions[n] >= -0.5f) & (positions[n] <= far_edge) &
                  (Broadcast(n) < layout_.sampling_ratio);
      count -= inside[n];
    }
    const Vec<float> weight = 1 / ToFloat(count);
    const Vec<float> full_slope = weight * (layout_.offset_scale * length);

    TapLanes taps{};
    Vec<int32_t> last_cell = Broadcast(-1);
#pragma GCC unroll 4
    for (int n = 0; n < kSamples; ++n) {
      const Vec<float> position = Min(Max(positions[n], Vec<float>{}), last);
      const Vec<int32_t> cell = __builtin_convertvector(position, Vec<int32_t>);
      const Vec<float> fraction = position - ToFloat(cell);
      const Vec<float> slope = Where(fraction > 0, full_slope);
      taps.sizes += inside[n] & Min(cell + 1 - last_cell, Broadcast(2));
      last_cell = inside[n] ? cell + 1 : last_cell;
      taps.has_zero_weight |= inside[n] & (fraction * weight == 0);
      const Vec<int32_t> end = inside[n] & taps.sizes;
      taps.Add(end - 2, 2 * n + 1, cell, (1 - fraction) * weight, -slope);
      taps.Add(end - 1, 2 * n + 2, cell + 1, fraction * weight, slope);
    }
    // With a NaN offset no sample is inside, and the span gets one tap of NaN.
    const Vec<int32_t> is_nan = offset != offset;
    taps.Add(~is_nan, 1, Vec<int32_t>{}, offset, offset);
    taps.sizes -= is_nan;
    return taps;
  }

  const SampleLayout<float>& layout_;
  TapStore<float>& store_;
  float edges_[kStep] = {}, lengths_[kStep] = {}, steps_[kStep] = {}, offsets_[kStep] = {};
  int32_t map_sizes_[kStep] = {};
  int count_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
