// The CPU kernel of roi_align, bilinear roi_pool, psroi_pool and deformable_psroi_pool.
// multilevel_roi_align runs it on each level, with that level's ROIs (pyramid.h).
//
// The plain algorithm, for each bin (i, j) of each ROI:
//
//   pooled[roi, i, j, :] = sum over y in row_taps(roi, i), x in column_taps(roi, j)
//                          of y.weight * x.weight * features[image, y.cell, x.cell, :]
//
// A tap is a row or a column of the map, with a weight. geometry.h defines them, and Gather() in
// common/bilinear/cpu.h is this sum. The steps that make it fast, with their gains on the
// benchmark's rows (docs/architecture.md has the method):
//
//   1. Channels are summed several vectors at a time, in registers (roi_align: 5.5x).
//   2. Samples that share a cell share a tap (roi_align: 1.3x).
//   3. Bins are sorted by their place on the map, so that neighbours find their cells in the cache
//      (bilinear pooling, FPN workload: 1.45x).
//   4. Where ROIs overlap heavily, their cells are packed into a tile that stays in the cache
//      (roi_align: 1.2x, and 1.7x in bfloat16).
//   5. An output larger than the cache is written with streaming stores (roi_align: 1.5x).
//   6. With few channels, steps 3 and 4 do not pay. A thread then takes whole ROIs from their taps
//      to their sums (cpu_grids.h; bilinear pooling with 3 channels: 1.3x).
//   7. Channels-first bins are transposed while they are in the cache (channels_first.h;
//      bilinear pooling: 1.9x).
//
// And for position-sensitive maps, which are repacked first (layout.h):
//
//   8. Repacking transposes in registers (1.4x) and prefetches (1.25x; both on the FPN workload).
//   9. Deformable bins find their taps a vector at a time (1.13x, and 1.2x with 3 classes).
#include "cc/ops/roi_align/op.h"

#include "cc/common/roi_schedule/channels_first.h"
#include "cc/common/roi_schedule/packed_tile.h"
#include "cc/ops/roi_align/cpu_grids.h"
#include "cc/ops/roi_align/cpu_repack.h"
#include "cc/ops/roi_align/cpu_taps.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Pools groups of one plane's bins, on one thread.
template <typename T, typename R = Real<T>>
class WeightedSumPooler {
 public:
  WeightedSumPooler(const Reader<T>& map, Plane plane, int64_t depth, const Out<T, 5>& pooled)
      : map_(map), plane_(plane), depth_(depth), pooled_(pooled, depth), tile_(map, plane, depth) {}

  void PoolFromMap(const BinGroup<TapSpan<R>>& group) const {
    for (const BinRef<TapSpan<R>>& bin : group.bins) {
      Gather(map_, plane_, FootprintOf(bin), {0, depth_}, pooled_, bin.index() * depth_);
    }
  }

  void PoolFromPackedTile(const BinGroup<TapSpan<R>>& group) {
    ListTerms(group);
    ForEachChannelBlock<T, kPackedBlockVectors>({0, depth_}, [&](auto block) {
      Pack(block);
      SumTerms(block);
    });
  }

 private:
  struct Term {
    int32_t cell;  // in the packed tile
    R weight;
  };

  void ListTerms(const BinGroup<TapSpan<R>> group) {
    Term* next = tile_.Reset(group);
    for (int64_t n = 0; n < group.bins.size(); ++n) {
      const Footprint<Taps<R>> footprint = FootprintOf(group.bins[n]);
      const Term* first = next;
      for (const Tap<R> y : footprint.ys) {
        const int32_t row = PackedCell(group, y.cell, 0);
        for (const Tap<R> x : footprint.xs) *next++ = {row + x.cell, y.weight * x.weight};
      }
      tile_.SetBin(n, group.bins[n].index(), {first, next});
    }
  }

  template <int kVectors>
  void Pack(ChannelBlock<kVectors> block) const {
    Vec<R>* next = packed_.data();
    for (int64_t cell : tile_.cells()) {
      const VecArray<R, kVectors> values = map_.Read(cell, block);
      for (int v = 0; v < kVectors; ++v) *next++ = values[v];
    }
  }

  template <int kVectors>
  [[gnu::noinline]] void SumTerms(ChannelBlock<kVectors> block) const {
    const Vec<R>* packed = packed_.data();
    const Span<PackedBin<Term>> bins = tile_.bins();
    for (int64_t n = 0; n < bins.size(); ++n) {
      tile_.PrefetchNextBlock(block, n);
      VecArray<R, kVectors> sum{};
      for (const Term term : bins[n].terms) {
        const Vec<R>* cell = packed + int64_t{term.cell} * kVectors;
        for (int v = 0; v < kVectors; ++v) sum[v] = MulAdd(Broadcast(term.weight), cell[v], sum[v]);
      }
      pooled_.Write(bins[n].row, block, sum);
    }
  }

  const Reader<T>& map_;
  const Plane plane_;
  const int64_t depth_;
  const Writer<T> pooled_;
  PackedTile<T, Term> tile_;
  const Buffer<Vec<R>> packed_{kMaxPackedVectors};
};

template <typename T, typename R>
void PoolInMapOrder(const Cpu& cpu, const Reader<T>& map, Plane plane, int64_t depth,
                    const MapBins<TapSpan<R>>& bins, const Out<T, 5>& pooled) {
  BinSchedule schedule(cpu, bins, depth);
  cpu.ForEach(schedule.workers(), [&](int64_t) {
    WeightedSumPooler<T> pooler(map, plane, depth, pooled);
    std::vector<BinRef<TapSpan<R>>> storage;
    for (int64_t n; (n = schedule.Take()) < schedule.size();) {
      const BinGroup<TapSpan<R>> group = schedule.Group(n, storage);
      group.should_pack() ? pooler.PoolFromPackedTile(group) : pooler.PoolFromMap(group);
    }
  });
}

// Writes the bins of `rois` that read plane `index` of one image's `planes`.
template <typename T, typename R>
void PoolPlane(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
               const Reader<T>& planes, int64_t index, const Out<T, 5>& pooled) {
  const int64_t depth = layout.depth,
                bins_per_roi = CeilDiv(layout.bins_per_roi(), layout.planes());
  const Plane plane = layout.PlaneAt(index);
  ShareOutRois(cpu, rois, bins_per_roi, depth, [&](const Cpu& inner, Span<int64_t> some) {
    const PlaneTaps<R> taps(inner, layout, some, index);
    if (IsWorthSorting(depth)) {
      PoolInMapOrder(inner, planes, plane, depth, taps.bins(), pooled);
    } else {
      PoolGrids(planes, plane, depth, taps.bins(), {pooled, depth});
    }
  });
}

template <typename T, typename R>
void PoolPositionSensitive(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                           const T* map, const Out<T, 5>& pooled) {
  const Buffer<T> repacked(layout.repacked_size());
  Repack<Direction::kMapToPlanes>(cpu, layout, map, repacked.data());
  const Reader<T> planes(repacked.data(), layout.repacked_size());
  cpu.ForParts(layout.planes(), CostOfPlane(layout, rois), [&](const Cpu& inner, int64_t plane) {
    PoolPlane(inner, layout, rois, planes, plane, pooled);
  });
}

template <typename T, typename R>
void PoolChannelsFirst(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                       const Reader<T>& features, const Out<T, 5>& pooled) {
  const PlaneTaps<R> taps(cpu, layout, rois, 0);
  const MapBins<TapSpan<R>> all = taps.bins();
  const int64_t count = layout.bins_per_roi();
  const auto pool = [&](int64_t n, const Reader<R>& map, Plane plane, const Writer<R>& bins) {
    PoolGrids(map, plane, plane.stride, all.Only(n), bins, rois[n] * count);
  };
  ChannelsFirstRois<R>{rois, layout.height, layout.width, layout.channels, count}.Pool(
      cpu, features, pooled, pool);
}

template <typename T>
void Run(const Cpu& cpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  const SampleLayout<Real<T>> layout(op, args);
  const RoisByImage rois = CheckedRois(layout);
  rois.ZeroPadding(args.pooled.data);
  cpu.ForParts(layout.batch, rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    if (rois[image].size() == 0) return;
    const T* values = args.features.data + image * layout.image_size();
    const Reader<T> map(values, layout.image_size());
    if (op.channels_first) {
      PoolChannelsFirst(inner, layout, rois[image], map, args.pooled);
    } else if (layout.repacked()) {
      PoolPositionSensitive(inner, layout, rois[image], values, args.pooled);
    } else {
      PoolPlane(inner, layout, rois[image], map, 0, args.pooled);
    }
  });
}

template <typename T>
void Run(const Cpu& cpu, const MultilevelRoiAlign& op, const MultilevelRoiAlign::Args<T>& args) {
  const Pyramid<Real<T>> pyramid(op, args);
  const ItemsByImage rois = CheckedRois(pyramid);
  const int64_t roi_size = op.rows * op.cols * args.pooled.shape[4];
  for (int64_t roi : rois[-1]) std::fill_n(&args.pooled[roi * roi_size], roi_size, T{});
  const int64_t cost = CostOfImage(pyramid, args.pooled.size());
  cpu.ForParts(args.level0.shape[0], cost, [&](const Cpu& inner, int64_t image) {
    for (int level = 0; level < op.levels; ++level) {
      const SampleLayout<Real<T>> layout = pyramid.Layout(level);
      const Span<int64_t> own = SpanOf(rois[image * op.levels + level]);
      const T* map = args.maps()[level].data + image * layout.image_size();
      if (own.size() > 0)
        PoolPlane(inner, layout, own, Reader<T>(map, layout.image_size()), 0, args.pooled);
    }
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSample)
DETOPS_KERNEL(MultilevelRoiAlign)

}  // namespace detops
