// The CPU gradients of the ops in cpu.cc.
//
// The plain algorithm for the features is the transpose of the forward sum. For each bin:
//
//   features_grad[image, y.cell, x.cell, :] += y.weight * x.weight * grad[roi, i, j, :]
//
// Each thread owns a slice of the map (simd/map_slice.h), so there are no atomics. For the offsets,
// each bin takes the same sum as the forward pass with one weight replaced by its slope, and the
// dot product of that with its gradient.
//
// Both share the forward pass's taps and repacking. The other steps, with their gains on a forward
// and backward pass together (docs/architecture.md has the method):
//
//   1. Bins are sorted by their place on the map (bilinear pooling: 1.3x; roi_align: 1.15x).
//   2. That order reads `grad` at random, so later bins' rows are prefetched (roi_align: 1.12x).
//   3. Consecutive bins on the same 2 x 2 cells are summed in registers (bilinear pooling: 1.2x).
//   4. One op finds both gradients, with the same taps and planes (deformable PS-ROI: 1.14x).
//   5. With few channels, bins are taken ROI by ROI (cpu_grids.h; bilinear pooling with 3: 1.35x).
//   6. Channels-first bins are transposed one ROI at a time (channels_first.h; bilinear
//      pooling: 1.7x).
#include "cc/ops/roi_align/op.h"

#include "cc/common/roi_schedule/channels_first.h"
#include "cc/common/roi_schedule/order.h"
#include "cc/ops/roi_align/cpu_grids.h"
#include "cc/ops/roi_align/cpu_repack.h"
#include "cc/ops/roi_align/cpu_taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Adds the gradients of one plane's sorted bins to one slice of it.
template <typename T, typename R = Real<T>>
class SliceBackward {
 public:
  SliceBackward(Span<BinRef<TapSpan<R>>> bins, const MapSlice<R>& slice, const Reader<T>& grad,
                int64_t depth)
      : slice_(slice), grad_(grad), depth_(depth), bins_(bins.size()) {
    for (const BinRef<TapSpan<R>>& bin : bins) {
      bins_[count_] = bin;
      count_ += slice.Meets({bin.ys->begin, bin.ys->end});
    }
  }

  [[gnu::noinline]] void AddAll() const {
    for (int64_t n = 0; n < count_;) {
      if (const int sharing = CountSharingCells(n); sharing > 1) {
        AddToSharedCells(n, sharing);
        n += sharing;
      } else {
        ScatterGrad(slice_, FootprintOf(bins_[n]), grad_, RowOf(n), RowOf(n + kAhead));
        ++n;
      }
    }
  }

 private:
  // In bins: how far ahead to prefetch, and so the most that are summed together.
  static constexpr int kAhead = 8;

  DETOPS_INLINE int64_t RowOf(int64_t n) const {
    return bins_[Min(n, count_ - 1)].index() * depth_;
  }

  // How many bins from `first` on read the same 2 x 2 cells of the slice, and no others. Most bins
  // of bilinear pooling read just 2 x 2 cells, and so do those of any small ROI.
  DETOPS_INLINE int CountSharingCells(int64_t first) const {
    const int32_t y = bins_[first].ys->begin, x = bins_[first].xs->begin;
    if (!slice_.Holds(y) || !slice_.Holds(y + 1)) return 0;
    const auto is_pair = [](const AxisSpan* span, int32_t cell) {
      return span->begin == cell && span->end == cell + 2;
    };
    int count = 0;
    for (int64_t n = first; n < Min(first + kAhead, count_); ++n, ++count) {
      if (!is_pair(bins_[n].ys, y) || !is_pair(bins_[n].xs, x)) break;
    }
    return count;
  }

  // Gives the same bits as ScatterGrad() on one bin after another.
  void AddToSharedCells(int64_t first, int count) const {
    RecordUse(FastPath::kSharedCells);
    struct {
      int64_t row, later_row;
      R weights[4];
    } bins[kAhead];
    for (int n = 0; n < count; ++n) {
      const Tap<R>*ys = bins_[first + n].ys->taps, *xs = bins_[first + n].xs->taps;
      bins[n].row = RowOf(first + n);
      bins[n].later_row = RowOf(first + n + kAhead);
      for (int cell = 0; cell < 4; ++cell) {
        bins[n].weights[cell] = ys[cell / 2].weight * xs[cell % 2].weight;
      }
    }
    const int32_t y = bins_[first].ys->begin, x = bins_[first].xs->begin;
    const MapSlice<R> slice = slice_;  // A copy, which the stores below cannot alias.
    ForEachChannelBlock<T, kMaxBlockVectors / 4>(slice.channels, [&](auto block) DETOPS_INLINED {
      constexpr int kVectors = block.kVectors;
      const auto place = [&](int at) {
        const int cell = at / kVectors;
        return slice.At(y + cell / 2, x + cell % 2, block.first + at % kVectors * kLanes<R>);
      };
      VecArray<R, 4 * kVectors> sums;
      for (int at = 0; at < 4 * kVectors; ++at) sums[at] = Load(place(at));
      for (int n = 0; n < count; ++n) {
        grad_.Prefetch(bins[n].later_row, block);
        const auto terms = grad_.Read(bins[n].row, block);
        for (int at = 0; at < 4 * kVectors; ++at) {
          sums[at] =
              MulAdd(Broadcast(bins[n].weights[at / kVectors]), terms[at % kVectors], sums[at]);
        }
      }
      for (int at = 0; at < 4 * kVectors; ++at) Store(place(at), sums[at]);
    });
  }

  const MapSlice<R> slice_;
  const Reader<T>& grad_;
  const int64_t depth_;
  const Buffer<BinRef<TapSpan<R>>> bins_;  // those that read the slice's rows
  int64_t count_ = 0;
};

// One plane's bins, with their taps, in the order in which they are taken.
template <typename R>
class OrderedBins {
 public:
  OrderedBins(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois, int64_t plane)
      : taps_(cpu, layout, rois, plane), bins_(OrderBins(taps_.bins(), layout.depth)) {}

  MapBins<TapSpan<R>> grids() const { return taps_.bins(); }
  Span<BinRef<TapSpan<R>>> list() const { return {bins_.data(), &bins_[taps_.bins().size()]}; }

 private:
  const PlaneTaps<R> taps_;
  const Buffer<BinRef<TapSpan<R>>> bins_;
};

// Writes the gradient of one plane.
template <typename T, typename R>
void SumPlane(const Cpu& cpu, const SampleLayout<R>& layout, const OrderedBins<R>& bins,
              const Reader<T>& grad, T* plane) {
  // A repacked plane's padding channels are summed too, and then ignored.
  const MapToSum<T> map = {plane, layout.height, layout.width, layout.stride, {0, layout.stride}};
  const MapSlices<T> slices(cpu, map, SliceBy::kRows);
  cpu.ForEach(slices.count(), [&](int64_t n) {
    const SliceSums<T> sums(slices, n);
    if (IsWorthSorting(layout.depth)) {
      SliceBackward<T>(bins.list(), sums.slice(), grad, layout.depth).AddAll();
    } else {
      ScatterGrids(sums.slice(), layout.depth, bins.grids(), grad);
    }
    sums.Store();
  });
}

// Indexed like the bins of the pooled tensor.
template <typename R>
using BinDerivatives = std::vector<std::array<R, kDerivatives>>;

template <typename T, typename R>
void DifferentiatePlane(const Cpu& cpu, const SampleLayout<R>& layout,
                        const OrderedBins<R>& ordered, const Reader<T>& grad, const T* plane,
                        BinDerivatives<R>& derivatives) {
  const Reader<T> map(plane, layout.plane_size());
  const Span<BinRef<TapSpan<R>>> bins = ordered.list();
  const int64_t depth = layout.depth;
  cpu.ForRanges(bins.size(), CostOfBin(depth), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      derivatives[bins[n].index()] = Differentiate(map, layout.PlaneAt(0), FootprintOf(bins[n]),
                                                   {0, depth}, grad, bins[n].index() * depth);
    }
  });
}

// One image's part of the gradients. The offsets' derivatives need `map`. It, or `map_grad`, is
// null if that gradient is not wanted.
template <typename T, typename R>
void BackwardImage(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                   const Reader<T>& grad, const T* map, T* map_grad,
                   BinDerivatives<R>& derivatives) {
  const bool repacks = layout.repacked();
  // A plane's gradient takes the place of its values, which are then still in the cache.
  const Buffer<T> repacked(repacks ? layout.repacked_size() : 0);
  const T* planes = repacks ? repacked.data() : map;
  T* plane_grads = repacks ? repacked.data() : map_grad;
  if (repacks && map) Repack<Direction::kMapToPlanes>(cpu, layout, map, repacked.data());
  cpu.ForParts(layout.planes(), CostOfPlane(layout, rois), [&](const Cpu& inner, int64_t plane) {
    const OrderedBins<R> bins(inner, layout, rois, plane);
    const int64_t origin = layout.PlaneAt(plane).origin;
    if (map) DifferentiatePlane(inner, layout, bins, grad, planes + origin, derivatives);
    if (map_grad) SumPlane(inner, layout, bins, grad, plane_grads + origin);
  });
  if (repacks && map_grad) Repack<Direction::kPlanesToMap>(cpu, layout, repacked.data(), map_grad);
}

template <typename T, typename R>
void SumChannelsFirst(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                      const Reader<T>& grad, T* map_grad) {
  const PlaneTaps<R> taps(cpu, layout, rois, 0);
  const MapBins<TapSpan<R>> all = taps.bins();
  const int64_t count = layout.bins_per_roi();
  const auto scatter = [&](int64_t n, const MapSlice<R>& sums, const Reader<R>& bins) {
    ScatterGrids(sums, sums.stride, all.Only(n), bins, rois[n] * count);
  };
  ChannelsFirstRois<R>{rois, layout.height, layout.width, layout.channels, count}.Sum(
      cpu, grad, map_grad, scatter);
}

template <typename R>
void AddUpByOffset(const SampleLayout<R>& layout, const BinDerivatives<R>& derivatives, Range rois,
                   R* offsets_grad) {
  for (Bin bin = {rois.begin, 0, 0, 0}; bin.roi < rois.end; ++bin.roi) {
    for (bin.row = 0; bin.row < layout.rows; ++bin.row) {
      for (bin.col = 0; bin.col < layout.cols; ++bin.col) {
        R* sums = offsets_grad + layout.OffsetsAt(bin);
        for (int32_t k = 0; k < layout.classes; ++k) {
          sums[2 * k] += derivatives[layout.Index(bin) + k][kByOffsetX];
          sums[2 * k + 1] += derivatives[layout.Index(bin) + k][kByOffsetY];
        }
      }
    }
  }
}

// A gradient that is not wanted is an empty tensor.
template <typename T, typename R = Real<T>>
void Backward(const Cpu& cpu, const RoiSampleAttrs& op, const RoiSampleJointGrad::Args<T>& args) {
  std::fill_n(args.offsets_grad.data, args.offsets_grad.size(), R{0});
  const bool to_offsets = args.offsets_grad.size() > 0 && args.grad.size() > 0;
  const bool to_features = args.features_grad.size() > 0;
  if (!to_offsets && !to_features) return;
  const SampleLayout<R> layout(op, args);
  const RoisByImage rois = CheckedRois(layout);
  const Reader<T> grad(args.grad);

  // Bins in different planes can share an offset, so their derivatives are added up afterwards.
  BinDerivatives<R> derivatives(to_offsets ? layout.rois.count() * layout.bins_per_roi() : 0);
  cpu.ForParts(layout.batch, rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const int64_t origin = image * layout.image_size();
    const T* map = to_offsets && rois[image].size() > 0 ? args.features.data + origin : nullptr;
    T* map_grad = to_features ? args.features_grad.data + origin : nullptr;
    if (op.channels_first) {
      SumChannelsFirst(inner, layout, rois[image], grad, map_grad);
    } else if (map || map_grad) {
      BackwardImage(inner, layout, rois[image], grad, map, map_grad, derivatives);
    }
  });
  if (!to_offsets) return;
  cpu.ForRanges(layout.rois.count(), 16 * layout.bins_per_roi(), [&](int64_t begin, int64_t end) {
    AddUpByOffset(layout, derivatives, {begin, end}, args.offsets_grad.data);
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  Backward<T>(cpu, op,
              {{args.features, args.rois, args.offsets, args.grad, {}}, args.features_grad});
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  Backward<T>(cpu, op, {args, {}});
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleJointGrad& op, const RoiSampleJointGrad::Args<T>& args) {
  Backward<T>(cpu, op, args);
}

template <typename T>
void Run(const Cpu& cpu, const MultilevelRoiAlignGrad& op,
         const MultilevelRoiAlignGrad::Args<T>& args) {
  const Pyramid<Real<T>> pyramid(op, args);
  const ItemsByImage rois = CheckedRois(pyramid);
  const Reader<T> grad(args.grad);
  const int64_t cost = CostOfImage(pyramid, args.grad.size());
  cpu.ForParts(args.level0.shape[0], cost, [&](const Cpu& inner, int64_t image) {
    for (int level = 0; level < op.levels; ++level) {
      const SampleLayout<Real<T>> layout = pyramid.Layout(level);
      if (layout.cells() == 0) continue;
      const OrderedBins<Real<T>> bins(inner, layout, SpanOf(rois[image * op.levels + level]), 0);
      SumPlane(inner, layout, bins, grad, &args.map_grads()[level][image * layout.image_size()]);
    }
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)
DETOPS_KERNEL(RoiSampleJointGrad)
DETOPS_KERNEL(MultilevelRoiAlignGrad)

}  // namespace detops
