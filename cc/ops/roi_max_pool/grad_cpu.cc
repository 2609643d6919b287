// The CPU gradient of roi_pool(method="max").
//
// The plain algorithm, which AddAtArgmax() follows: for each bin and channel, find the first cell
// that holds the maximum, and add the bin's gradient to it. Each thread owns a slice of the map
// (simd/map_slice.h), so there are no atomics.
//
// Each channel has its maximum in another cell, which suits vectors badly. So the fast paths find
// the maxima first, and then visit every cell again and add the gradient under a mask. Their gains
// on a forward and backward pass together (docs/architecture.md has the method):
//
//   1. Where ROIs overlap heavily, their cells are packed into a tile (1.9x).
//   2. That tile also holds the maxima of every 2 and 4 adjacent cells (cpu_sparse_table.h). A bin
//      adds its gradient to the run that holds its maximum. After the last bin, each run passes its
//      sum on to its greatest cell (1.5x).
//   3. With packed tiles, threads split the channels. If they split the rows, a tile on the border
//      between two threads would be packed twice (1.3x).
//   4. Bins are sorted by their place on the map, and so read `grad` at random. Later bins' rows of
//      it are prefetched (1.4x).
#include "cc/ops/roi_max_pool/op.h"

#include "cc/ops/roi_max_pool/cpu_sparse_table.h"
#include "cc/ops/roi_max_pool/cpu_windows.h"
#include "cc/simd/map_slice.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Adds the row of `grad` that starts at `row` to the maxima's cells, a lane at a time.
template <typename T, typename R>
[[gnu::noinline]] void AddAtArgmax(const MapSlice<R>& slice, const Reader<T>& features,
                                   const Window& window, Range channels, const Reader<T>& grad,
                                   int64_t row) {
  for (int64_t first = channels.begin; first < channels.end; first += kLanes<R>) {
    const auto cells = Argmax(features, window, first).cells;
    const Vec<R> terms = grad.Vector(row + first);
    for (int lane = 0; lane < kLanes<R>; ++lane) {
      const int64_t y = cells[lane] / slice.width, x = cells[lane] % slice.width;
      if (slice.Holds(y)) *slice.At(y, x, first + lane) += terms[lane];
    }
  }
}

// The same with masks. A lane's gradient is cleared once it has been added, so that of equal maxima
// only the first gets it.
template <typename T, typename R, int kVectors>
DETOPS_INLINE void AddAtMaxima(const MapSlice<R>& slice, const Reader<T>& features,
                               const Window& window, ChannelBlock<kVectors> block,
                               const Reader<T>& grad, int64_t row) {
  VecArray<R, kVectors> best;
  if (!TryFastMaximum(features, window, block, best)) {
    return AddAtArgmax(slice, features, window, block.range(), grad, row);
  }
  VecArray<R, kVectors> pending = grad.Read(row, block);
  const MapSlice<R> own = slice;  // A copy, which the stores below cannot alias.
  for (int64_t y = window.ys.begin; y < Min(window.ys.end, own.rows.end); ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const VecArrayInMemory<T> cell = features.Direct(window.plane.At(y, x), block);
      if (__builtin_expect(y < own.rows.begin, 0)) {  // another thread's cell
        for (int v = 0; v < kVectors; ++v) pending[v] = Where(cell[v] != best[v], pending[v]);
        continue;
      }
      R* sum = own.At(y, x, block.first);
      for (int v = 0; v < kVectors; ++v, sum += kLanes<R>) {
        const auto is_maximum = cell[v] == best[v];
        Store(sum, Load(sum) + Where(is_maximum, pending[v]));
        pending[v] = Where(~is_maximum, pending[v]);
      }
    }
  }
}

// Integers in the same order as the values, with NaN on top, so that NaN needs no case of its own.
template <typename R, typename I = IntLike<R>>
DETOPS_INLINE Vec<I> OrderedBits(Vec<R> values) {
  constexpr I kTop = std::numeric_limits<I>::max();
  const auto bits = BitCast<Vec<I>>(values + 0);  // turns -0 into 0
  return values != values ? Broadcast(kTop) : bits ^ ((bits < 0) & kTop);
}

// Adds the gradients of groups of one image's bins to one slice of it.
template <typename T, typename R = Real<T>, typename I = IntLike<R>>
class MaxPoolBackward {
 public:
  MaxPoolBackward(const MapSlice<R>& slice, const Reader<T>& features, Plane plane,
                  const Reader<T>& grad)
      : slice_(slice),
        features_(features),
        plane_(plane),
        grad_(grad),
        tile_(features, plane, plane.stride) {}

  [[gnu::noinline]] void AddFromMap(const BinGroup<AxisSpan>& group) const {
    constexpr int64_t kBinsAhead = 2;
    const Span<BinRef<AxisSpan>> bins = group.bins;
    for (int64_t n = 0; n < bins.size(); ++n) {
      const Window window(plane_, bins[n]);
      if (!slice_.Meets(window.ys) || bins[n].reads() == 0) continue;
      const int64_t row = bins[n].index() * plane_.stride;
      const int64_t later_row = bins[Min(n + kBinsAhead, bins.size() - 1)].index() * plane_.stride;
      ForEachChannelBlock<T, kHalfBlock>(slice_.channels, [&](auto block) DETOPS_INLINED {
        grad_.Prefetch(later_row, block);
        AddAtMaxima(slice_, features_, window, block, grad_, row);
      });
    }
  }

  void AddFromPackedTile(const BinGroup<AxisSpan>& group) {
    if (!slice_.Meets(group.ys)) return;
    ListTableEntries(group, tile_);
    ForEachChannelBlock<T, kPackedBlockVectors>(slice_.channels, [&](auto block) {
      constexpr int kVectors = block.kVectors;
      Pack(block);
      BuildTable<kVectors>(table_.data(), group.cells());
      std::memset(sums_.data(), 0, kTableLevels * group.cells() * kVectors * sizeof(Vec<R>));
      AddToEntries(block);
      PushDown<kVectors>(group.cells());
      AddToSlice(slice_, group, block);
    });
  }

 private:
  // This many vectors each of maxima, gradients and values fill AVX2's registers.
  static constexpr int kHalfBlock = kMaxBlockVectors / 2;

  template <int kVectors>
  void Pack(ChannelBlock<kVectors> block) const {
    Vec<I>* next = table_.data();
    for (int64_t cell : tile_.cells()) {
      const VecArray<R, kVectors> values = features_.Read(cell, block);
      for (int v = 0; v < kVectors; ++v) *next++ = OrderedBits<R>(values[v]);
    }
  }

  // Adds each bin's gradient to the first of its entries that holds the maximum.
  template <int kVectors>
  [[gnu::noinline]] void AddToEntries(ChannelBlock<kVectors> block) const {
    constexpr int kPart = Min(kVectors, kHalfBlock);
    constexpr int64_t kBinsAhead = 8;
    const Vec<I>* const table = table_.data();
    Vec<R>* const sums = sums_.data();
    const Span<PackedBin<int32_t>> bins = tile_.bins();
    for (int64_t n = 0; n < bins.size(); ++n) {
      tile_.PrefetchNextBlock(block, n);
      grad_.Prefetch(bins[Min(n + kBinsAhead, bins.size() - 1)].row, block);
      const PackedBin<int32_t> bin = bins[n];
      if (bin.terms.size() == 0) continue;
      for (int part = 0; part < kVectors; part += kPart) {
        const auto best = MaximumOfEntries<I, kPart, kVectors>(table + part, bin.terms);
        auto pending = grad_.Read(bin.row, ChannelBlock<kPart>{block.first + part * kLanes<R>, 0});
        for (const int64_t entry : bin.terms) {
          const int64_t at = entry * kVectors + part;
          for (int v = 0; v < kPart; ++v) {
            const auto is_maximum = table[at + v] == best[v];
            sums[at + v] += Where(is_maximum, pending[v]);
            pending[v] = Where(~is_maximum, pending[v]);
          }
        }
      }
    }
  }

  // Each entry hands its sum to the half that holds its maximum, from the top level down.
  template <int kVectors>
  void PushDown(int64_t cells) const {
    const Vec<I>* table = table_.data();
    Vec<R>* sums = sums_.data();
    for (int k = kTableLevels - 1; k > 0; --k) {
      const TableLevel level(k, cells, kVectors);
      for (int64_t first = level.first_halves.begin; first < level.first_halves.end; ++first) {
        const int64_t second = first + level.to_second_half;
        const auto in_second = table[second] > table[first];
        const Vec<R> sum = sums[first + level.to_parent];
        sums[first] += Where(~in_second, sum);
        sums[second] += Where(in_second, sum);
      }
    }
  }

  template <int kVectors>
  void AddToSlice(MapSlice<R> slice, BinGroup<AxisSpan> group, ChannelBlock<kVectors> block) const {
    for (int64_t y = group.ys.begin; y < group.ys.end; ++y) {
      if (!slice.Holds(y)) continue;
      const Vec<R>* sum = &sums_[PackedCell(group, y, group.xs.begin) * kVectors];
      for (int64_t x = group.xs.begin; x < group.xs.end; ++x) {
        R* cell = slice.At(y, x, block.first);
        for (int v = 0; v < kVectors; ++v, cell += kLanes<R>) Store(cell, Load(cell) + *sum++);
      }
    }
  }

  const MapSlice<R> slice_;
  const Reader<T>& features_;
  const Plane plane_;
  const Reader<T>& grad_;
  const Buffer<Vec<I>> table_{kMaxTableVectors};  // of OrderedBits()
  const Buffer<Vec<R>> sums_{kMaxTableVectors};   // the gradient of each entry
  PackedTile<T, int32_t> tile_;
};

template <typename T>
void SumImage(const Cpu& cpu, const RoiMaxPoolGrad::Args<T>& args, Plane plane,
              const ImageWindows& windows) {
  const Reader<T> features(args.features), grad(args.grad);
  // Threads share the map here, not the bins: each goes through all groups.
  const BinSchedule schedule(cpu.Serial(), windows.bins(), plane.stride);
  const MapToSum<T> map = {args.features_grad.data + plane.origin,
                           args.features.shape[1],
                           plane.width,
                           plane.stride,
                           {0, plane.stride}};
  const MapSlices<T> slices(cpu, map, schedule.by_tile() ? SliceBy::kChannels : SliceBy::kRows);
  cpu.ForEach(slices.count(), [&](int64_t slice) {
    const SliceSums<T> sums(slices, slice);
    MaxPoolBackward<T> backward(sums.slice(), features, plane, grad);
    std::vector<BinRef<AxisSpan>> storage;
    for (int64_t n = 0; n < schedule.size(); ++n) {
      const BinGroup<AxisSpan> group = schedule.Group(n, storage);
      group.should_pack() ? backward.AddFromPackedTile(group) : backward.AddFromMap(group);
    }
    sums.Store();
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolGrad& op, const RoiMaxPoolGrad::Args<T>& args) {
  const MaxPoolGeometry geometry(op, args);
  const RoisByImage rois = CheckedRois(geometry, args.features.shape);
  cpu.ForParts(args.features.shape[0], rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    SumImage<T>(inner, args, geometry.PlaneOf(image), {geometry, rois[image]});
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RoiMaxPoolGrad)

}  // namespace detops
