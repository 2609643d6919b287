#include "cc/roi_sample/op.h"

#include "cc/roi_sample/geometry.h"
#include "cc/taps/gpu.h"

namespace detops {
namespace {

// The taps of every bin, found once for all channels.
template <typename R>
struct Bins : SampleGeometry<R> {
  struct List {
    int32_t image, count;
  };

  template <typename Args>
  Bins(const Gpu& gpu, const RoiSampleAttrs& op, const Args& args)
      : SampleGeometry<R>(op, args),
        capacity(this->max_taps()),
        lists(gpu.Scratch<List>(this->rois.count() * this->lists_per_roi())),
        taps(gpu.Scratch<Tap<R>>(this->rois.count() * this->lists_per_roi() * capacity)),
        by_classes(this->classes),
        by_cols(this->cols),
        by_rows(this->rows) {}

  DETOPS_INLINE int64_t count() const { return this->rois.count() * this->bins_per_roi(); }

  DETOPS_INLINE Bin BinAt(int64_t index) const {
    const auto [place, offset_class] = by_classes.Divide(index);
    const auto [line, col] = by_cols.Divide(place);
    const auto [roi, row] = by_rows.Divide(line);
    return {roi, static_cast<int32_t>(row), static_cast<int32_t>(col),
            static_cast<int32_t>(offset_class)};
  }

  DETOPS_INLINE int64_t ListIndex(const Bin& bin, Axis axis) const {
    return bin.roi * this->lists_per_roi() + this->ListOf(bin, axis);
  }

  DETOPS_INLINE Footprint<Taps<R>> FootprintOf(const Bin& bin) const {
    const int64_t y = ListIndex(bin, kY), x = ListIndex(bin, kX);
    return {{taps + y * capacity, taps + y * capacity + lists[y].count},
            {taps + x * capacity, taps + x * capacity + lists[x].count}};
  }

  DETOPS_INLINE Plane PlaneFor(const Bin& bin) const {
    const int64_t image = lists[ListIndex(bin, kY)].image;
    return this->PlaneAt(this->repacked() ? image * this->planes() + this->PlaneOf(bin) : image);
  }

  int64_t planes_size() const { return this->batch * this->planes() * this->plane_size(); }

  int64_t capacity;
  List* lists;
  Tap<R>* taps;
  Divisor by_classes, by_cols, by_rows;
};

template <typename R, typename Args>
Bins<R> FindTaps(const Gpu& gpu, const RoiSampleAttrs& op, const Args& args) {
  const Bins<R> bins(gpu, op, args);
  gpu.ForEach(bins.rois.count(), bins.lists_per_roi(),
              [=] DETOPS_DEVICE(int64_t roi, int64_t list) {
                // The inverse of ListOf.
                const Axis axis = (bins.offsets ? list % 2 == 0 : list < bins.rows) ? kY : kX;
                const auto line = static_cast<int32_t>(axis == kY ? list : list - bins.rows);
                const Bin bin = bins.offsets ? bins.BinAt(roi * bins.bins_per_roi() + list / 2)
                                             : Bin{roi, line, line, 0};

                const int64_t index = bins.ListIndex(bin, axis), image = bins.rois.Image(roi);
                int32_t count = 0;
                if (image >= 0 && bins.cells() > 0) {
                  bins.TapsOf(bin, axis, [&](const Tap<R>& tap) {
                    if (count < bins.capacity) bins.taps[index * bins.capacity + count++] = tap;
                  });
                }
                bins.lists[index] = {static_cast<int32_t>(image), count};
              });
  return bins;
}

// One pack of one plane at a few neighbouring cells, on its way from the map or back to it.
struct Move {
  static constexpr int kCells = 4;

  int64_t in_map, in_planes, pack, cells;
};

// Neighbouring threads take neighbouring planes, and so neighbouring channels of the map.
template <typename R, typename Body>
void ForEachMove(const Gpu& gpu, const SampleGeometry<R>& g, Body body) {
  const int64_t packs = CeilDiv(g.depth, kPack), runs = CeilDiv(g.cells(), Move::kCells);
  const Divisor by_packs(packs), by_runs(runs), by_groups(g.groups());
  gpu.ForEach(g.batch * runs, packs * g.planes(), [=] DETOPS_DEVICE(int64_t row, int64_t col) {
    const auto [image, run] = by_runs.Divide(row);
    const auto [plane, pack] = by_packs.Divide(col);
    const auto [offset_class, group] = by_groups.Divide(plane);
    const int64_t cell = run * Move::kCells;
    const int64_t channel = (offset_class * g.depth + pack * kPack) * g.groups() + group;
    body(Move{(image * g.cells() + cell) * g.channels + channel,
              g.PlaneAt(image * g.planes() + plane).At(0, cell), pack, g.cells() - cell});
  });
}

template <typename T>
Rows<const T> Repacked(const Gpu& gpu, const Bins<Real<T>>& bins, const T* map) {
  if (!bins.repacked()) return {map, bins.depth};
  const Rows<T> planes(gpu.Scratch<T>(bins.planes_size()), bins.depth, bins.stride);
  const int64_t groups = bins.groups(), channels = bins.channels, stride = bins.stride;
  ForEachMove(gpu, bins, [=] DETOPS_DEVICE(Move move) {
    Pack<T> values[Move::kCells] = {};
    for (int n = 0; n < Move::kCells; ++n) {
      for (int i = 0; i < kPack; ++i) {
        if (n < move.cells && planes.Has(move.pack, i))
          values[n][i] = map[move.in_map + n * channels + i * groups];
      }
    }
    for (int n = 0; n < Move::kCells; ++n) {
      if (n < move.cells) planes.Store(move.in_planes + n * stride, move.pack, values[n]);
    }
  });
  return {planes.data, bins.depth, bins.stride};
}

template <typename T>
void Unpack(const Gpu& gpu, const Bins<Real<T>>& bins, const Rows<const T>& planes, T* map) {
  const int64_t groups = bins.groups(), channels = bins.channels, stride = bins.stride;
  ForEachMove(gpu, bins, [=] DETOPS_DEVICE(Move move) {
    Pack<T> values[Move::kCells] = {};
    for (int n = 0; n < Move::kCells; ++n) {
      if (n < move.cells) values[n] = planes.Load(move.in_planes + n * stride, move.pack);
    }
    for (int n = 0; n < Move::kCells; ++n) {
      for (int i = 0; i < kPack; ++i) {
        if (n < move.cells && planes.Has(move.pack, i))
          map[move.in_map + n * channels + i * groups] = values[n][i];
      }
    }
  });
}

template <typename T>
void Run(const Gpu& gpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  const auto bins = FindTaps<Real<T>>(gpu, op, args);
  const Rows<const T> planes = Repacked(gpu, bins, args.features.data);
  const Rows<T> pooled(args.pooled.data, bins.depth);
  const Strips strips(bins.count(), pooled.packs());
  gpu.ForEach(strips.lines(), strips.lanes(), [=] DETOPS_DEVICE(int64_t line, int64_t lane) {
    const auto [index, strip] = strips.At(line, lane);
    const Bin bin = bins.BinAt(index);
    Gather(planes, bins.PlaneFor(bin), bins.FootprintOf(bin), strip, pooled, index * bins.depth);
  });
}

template <typename T>
void Run(const Gpu& gpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const auto bins = FindTaps<R>(gpu, op, args);
  const Rows<const T> grads(args.grad.data, bins.depth);
  T* planes = bins.repacked() ? gpu.Scratch<T>(bins.planes_size()) : args.features_grad.data;
  const SumTarget<T> target = {planes, bins.planes_size(), bins.depth, bins.stride, bins.count()};
  const Strips strips(bins.count(), grads.packs());
  Scatter(gpu, target, strips.lines(), strips.lanes(),
          [=] DETOPS_DEVICE(int64_t line, int64_t lane, const auto& sums) {
            const auto [index, strip] = strips.At(line, lane);
            const Bin bin = bins.BinAt(index);
            Spread(sums, bins.PlaneFor(bin), bins.FootprintOf(bin), strip, grads,
                   index * bins.depth);
          });
  if (bins.repacked()) {
    Unpack<T>(gpu, bins, {planes, bins.depth, bins.stride}, args.features_grad.data);
  }
}

template <typename T>
void Run(const Gpu& gpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  R* offsets_grad = args.offsets_grad.data;
  if (args.grad.size() == 0) return gpu.Fill(offsets_grad, args.offsets_grad.size(), 0);
  const auto bins = FindTaps<R>(gpu, op, args);
  const Rows<const T> planes = Repacked(gpu, bins, args.features.data);
  const Rows<const T> grads(args.grad.data, bins.depth);

  const Divisor by_part_cols(bins.part_cols), by_part_rows(bins.part_rows);
  gpu.SumLanes(
      args.offsets_grad.size() / 2,
      [=] DETOPS_DEVICE(int64_t pair, int lane) {
        const auto [part, offset_class] = bins.by_classes.Divide(pair);
        const auto [line, part_col] = by_part_cols.Divide(part);
        const auto [roi, part_row] = by_part_rows.Divide(line);
        const Range rows = BinsOf(static_cast<int32_t>(part_row), bins.rows, bins.part_rows);
        const Range cols = BinsOf(static_cast<int32_t>(part_col), bins.cols, bins.part_cols);
        Bin bin = {roi, 0, 0, static_cast<int32_t>(offset_class)};
        Pack<R> derivatives{};
        for (bin.row = static_cast<int32_t>(rows.begin); bin.row < rows.end; ++bin.row) {
          for (bin.col = static_cast<int32_t>(cols.begin); bin.col < cols.end; ++bin.col) {
            Differentiate(planes, bins.PlaneFor(bin), bins.FootprintOf(bin), lane, grads,
                          bins.Index(bin) * bins.depth, derivatives);
          }
        }
        return derivatives;
      },
      [=] DETOPS_DEVICE(int64_t pair, const Pack<R>& derivatives) {
        offsets_grad[2 * pair] = derivatives[kByOffsetX];
        offsets_grad[2 * pair + 1] = derivatives[kByOffsetY];
      });
}

}  // namespace

DETOPS_KERNEL(RoiSample)
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)

}  // namespace detops
