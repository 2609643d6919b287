// The CPU kernel of roi_pool(method="max").
//
// The plain algorithm, for each bin (i, j) of each ROI:
//
//   pooled[roi, i, j, :] = max over y in rows(roi, i), x in columns(roi, j)
//                          of features[image, y, x, :]
//
// geometry.h defines the rows and columns, and Argmax() in cpu_windows.h is this loop. The steps
// that make it fast, with their gains (docs/architecture.md has the method):
//
//   1. Channels are taken several vectors at a time, in registers (5x).
//   2. A window without NaN needs only the max instruction (1.9x on the FPN workload).
//   3. Where ROIs overlap heavily, their cells are packed into a tile that stays in the cache
//      (1.7x), whose next channels are prefetched (1.15x at batch 8).
//   4. Such a tile gets a sparse table of maxima along x (1.2x).
//   5. An output larger than the cache is written with streaming stores (1.25x).
//   6. With few channels, a thread takes whole ROIs from their edges to their maxima (3 channels:
//      1.15x).
#include "cc/ops/roi_max_pool/op.h"

#include "cc/ops/roi_max_pool/cpu_sparse_table.h"
#include "cc/ops/roi_max_pool/cpu_windows.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Pools groups of one image's bins, on one thread.
template <typename T, typename R = Real<T>>
class MaxPooler {
 public:
  MaxPooler(const Reader<T>& features, Plane plane, const Out<T, 5>& pooled)
      : features_(features),
        plane_(plane),
        pooled_(pooled, plane.stride),
        tile_(features, plane, plane.stride) {}

  void PoolFromMap(const BinGroup<AxisSpan>& group, Range channels) const {
    for (const BinRef<AxisSpan>& bin : group.bins) {
      const Window window(plane_, bin);
      const bool empty = bin.reads() == 0;
      ForEachChannelBlock<T>(channels, [&](auto block) DETOPS_INLINED {
        pooled_.Write(bin.index() * plane_.stride, block,
                      empty ? VecArray<R, block.kVectors>{} : Maximum(window, block));
      });
    }
  }

  void PoolFromPackedTile(const BinGroup<AxisSpan>& group) {
    ListTableEntries(group, tile_);
    ForEachChannelBlock<T, kPackedBlockVectors>({0, plane_.stride}, [&](auto block) {
      if (!PackWithoutNan(block)) return PoolFromMap(group, block.range());
      BuildTable<block.kVectors>(table_.data(), group.cells());
      PoolFromTable(block);
    });
  }

 private:
  template <int kVectors>
  DETOPS_INLINE VecArray<R, kVectors> Maximum(const Window& window,
                                              ChannelBlock<kVectors> block) const {
    VecArray<R, kVectors> best;
    if (TryFastMaximum(features_, window, block, best)) return best;
    for (int v = 0; v < kVectors; ++v) {
      best[v] = Argmax(features_, window, block.first + v * kLanes<R>).values;
    }
    return best;
  }

  // Fills the table's level 0. Returns false if that holds a NaN, which the table would drop.
  template <int kVectors>
  bool PackWithoutNan(ChannelBlock<kVectors> block) const {
    Vec<R>* next = table_.data();
    Vec<IntLike<R>> has_nan{};
    for (int64_t cell : tile_.cells()) {
      const VecArray<R, kVectors> values = features_.Read(cell, block);
      for (int v = 0; v < kVectors; ++v) {
        has_nan |= values[v] != values[v];
        *next++ = values[v];
      }
    }
    return !Any(has_nan);
  }

  template <int kVectors>
  [[gnu::noinline]] void PoolFromTable(ChannelBlock<kVectors> block) const {
    const Vec<R>* table = table_.data();
    const Span<PackedBin<int32_t>> bins = tile_.bins();
    for (int64_t n = 0; n < bins.size(); ++n) {
      tile_.PrefetchNextBlock(block, n);
      const PackedBin<int32_t> bin = bins[n];
      if (bin.terms.size() == 0) {
        pooled_.Write(bin.row, block, {});
      } else {
        pooled_.Write(bin.row, block, MaximumOfEntries<R, kVectors, kVectors>(table, bin.terms));
      }
    }
  }

  const Reader<T>& features_;
  const Plane plane_;
  const Writer<T> pooled_;
  PackedTile<T, int32_t> tile_;
  const Buffer<Vec<R>> table_{kMaxTableVectors};
};

template <typename T>
void PoolImage(const Cpu& cpu, const Reader<T>& features, Plane plane, const ImageWindows& windows,
               const Out<T, 5>& pooled) {
  BinSchedule schedule(cpu, windows.bins(), plane.stride);
  cpu.ForEach(schedule.workers(), [&](int64_t) {
    MaxPooler<T> pooler(features, plane, pooled);
    std::vector<BinRef<AxisSpan>> storage;
    for (int64_t n; (n = schedule.Take()) < schedule.size();) {
      const BinGroup<AxisSpan> group = schedule.Group(n, storage);
      group.should_pack() ? pooler.PoolFromPackedTile(group)
                          : pooler.PoolFromMap(group, {0, plane.stride});
    }
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPool& op, const RoiMaxPool::Args<T>& args) {
  const MaxPoolGeometry geometry(op, args);
  const RoisByImage rois = CheckedRois(geometry, args.features.shape);
  rois.ZeroPadding(args.pooled.data);
  const Reader<T> features(args.features);
  cpu.ForParts(args.features.shape[0], rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const auto pool = [&](const Cpu& for_rois, Span<int64_t> some) {
      PoolImage(for_rois, features, geometry.PlaneOf(image), {geometry, some}, args.pooled);
    };
    ShareOutRois(inner, rois[image], op.rows * op.cols, geometry.channels, pool);
  });
}

template <typename T>
void SelectBin(const Reader<T>& features, Plane plane, const BinRef<AxisSpan>& bin,
               const RoiMaxPoolSelect::Args<T>& args) {
  constexpr int64_t kStep = kLanes<Real<T>>;
  const int64_t channels = plane.stride;
  T* row = args.pooled.data + bin.index() * channels;
  if (bin.reads() == 0) return std::fill(row, row + channels, T{});
  for (int64_t first = 0; first < channels; first += kStep) {
    const auto cells = Argmax(features, Window(plane, bin), first).cells;
    for (int64_t c = first; c < Min(first + kStep, channels); ++c) {
      row[c] = args.values[plane.At(0, cells[c - first]) + c];
    }
  }
}

// Only second derivatives use this op, so it is the plain algorithm.
template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolSelect& op, const RoiMaxPoolSelect::Args<T>& args) {
  const MaxPoolGeometry geometry(op, args);
  const RoisByImage rois = CheckedRois(geometry, args.features.shape);
  rois.ZeroPadding(args.pooled.data);
  const Reader<T> features(args.features);
  cpu.ForParts(args.features.shape[0], rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const ImageWindows windows(geometry, rois[image]);
    const Buffer<BinRef<AxisSpan>> bins = OrderBins(windows.bins(), geometry.channels);
    const int64_t cost = CostOfBin(geometry.channels);
    inner.ForRanges(windows.bins().size(), cost, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        SelectBin(features, geometry.PlaneOf(image), bins[n], args);
      }
    });
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RoiMaxPool)
DETOPS_KERNEL(RoiMaxPoolSelect)

}  // namespace detops
