// The GPU kernels of roi_align, multilevel_roi_align, bilinear roi_pool, psroi_pool and
// deformable_psroi_pool.
//
// The plain algorithm is that of cpu.cc: a bin is a weighted sum over its row and column taps. Here
// a thread computes one bin for a pack of four channels, so that a warp reads consecutive memory.
//
//   1. A first launch finds every bin's taps, once for all channels, and merges those of one cell.
//   2. A position-sensitive map is repacked (layout.h), so that its packs are contiguous too.
//   3. The features' gradient is added with atomics (gpu/scatter.h). That of the offsets is a sum
//      over a few threads for each offset.
//   4. Channels-first tensors are transposed in scratch memory.
#include "cc/ops/roi_align/op.h"

#include "cc/common/bilinear/gpu.h"
#include "cc/common/rois/gpu_bad_rois.h"
#include "cc/ops/roi_align/pyramid.h"
#include "cc/ops/swap_axes/gpu_transpose.h"

namespace detops {
namespace {

// The taps of every bin, found once for all channels.
template <typename R>
struct Bins : SampleLayout<R> {
  struct List {
    int32_t image;  // -1 for a bad ROI
    int32_t count;
    int32_t level;  // of a pyramid
  };

  Bins(const Gpu& gpu, const SampleLayout<R>& geometry, int64_t max_taps)
      : SampleLayout<R>(geometry),
        capacity(max_taps),
        lists(gpu.Scratch<List>(this->rois.count() * this->lists_per_roi())),
        taps(gpu.Scratch<Tap<R>>(this->rois.count() * this->lists_per_roi() * capacity)) {}

  DETOPS_INLINE int64_t count() const { return this->rois.count() * this->bins_per_roi(); }

  DETOPS_INLINE Bin BinAt(int64_t index) const {
    const int64_t place = index / this->classes, line = place / this->cols, roi = line / this->rows;
    return {roi, static_cast<int32_t>(line - roi * this->rows),
            static_cast<int32_t>(place - line * this->cols),
            static_cast<int32_t>(index - place * this->classes)};
  }

  DETOPS_INLINE int64_t ListIndex(const Bin& bin, Axis axis) const {
    return bin.roi * this->lists_per_roi() + this->ListOf(bin, axis);
  }

  DETOPS_INLINE Footprint<Taps<R>> FootprintOf(const Bin& bin) const {
    const int64_t y = ListIndex(bin, kY), x = ListIndex(bin, kX);
    return {{taps + y * capacity, taps + y * capacity + lists[y].count},
            {taps + x * capacity, taps + x * capacity + lists[x].count}};
  }

  DETOPS_INLINE bool OfBadRoi(const Bin& bin) const { return lists[ListIndex(bin, kY)].image < 0; }

  // Whether the ROI is bad on its own level.
  DETOPS_INLINE bool IsBad(int64_t roi) const { return OfBadRoi({roi, 0, 0, 0}); }
  DETOPS_INLINE int LevelOf(const Bin& bin) const { return lists[ListIndex(bin, kY)].level; }
  DETOPS_INLINE Plane PlaneOn(const Dims<4>& map, const Bin& bin) const {
    return {lists[ListIndex(bin, kY)].image * map[1] * map[2] * map[3], map[2], map[3]};
  }

  DETOPS_INLINE Plane PlaneFor(const Bin& bin) const {
    const int64_t image = lists[ListIndex(bin, kY)].image;
    return this->PlaneAt(this->repacked() ? image * this->planes() + this->PlaneOf(bin) : image);
  }

  int64_t planes_size() const { return this->batch * this->repacked_size(); }

  int64_t capacity;
  List* lists;
  Tap<R>* taps;
};

// The `list` of geometry.h. The last two stay in registers until the samples pass them.
template <typename R>
class TapList {
 public:
  DETOPS_INLINE TapList(Tap<R>* taps, int64_t capacity) : taps_(taps), capacity_(capacity) {}

  DETOPS_INLINE void Add(const Tap<R>& tap) {
    if (tap.weight != 0 && count_ < capacity_) taps_[count_++] = tap;
  }

  DETOPS_INLINE void Merge(const Tap<R>& low, const Tap<R>& high) {
    if (low.cell != low_.cell) {
      Add(low_);
      if (low.cell != high_.cell) Add(high_);
      low_ = low.cell == high_.cell ? high_ : Tap<R>{};
      high_ = {};
    }
    low_ = {low.cell, low_.weight + low.weight, low_.slope + low.slope};
    high_ = {high.cell, high_.weight + high.weight, high_.slope + high.slope};
  }

  // Returns the number of taps.
  DETOPS_INLINE int32_t Finish() {
    Add(low_);
    Add(high_);
    return count_;
  }

 private:
  Tap<R>* taps_;
  int64_t capacity_;
  int32_t count_ = 0;
  Tap<R> low_ = {}, high_ = {};
};

// A single map, with the interface of a Pyramid.
template <typename R>
struct OneLevel {
  DETOPS_INLINE int count() const { return 1; }
  DETOPS_INLINE int LevelOf(int64_t) const { return 0; }
  DETOPS_INLINE const SampleLayout<R>& Layout(int) const { return layout; }

  SampleLayout<R> layout;
};

template <typename R, typename Levels>
Bins<R> FindTaps(const Gpu& gpu, const Levels& levels) {
  int64_t max_taps = 0;
  for (int n = 0; n < levels.count(); ++n) max_taps = Max(max_taps, levels.Layout(n).max_taps());
  const Bins<R> bins(gpu, levels.Layout(0), max_taps);
  gpu.ForEach(bins.rois.count(), bins.lists_per_roi(),
              [=] DETOPS_DEVICE(int64_t roi, int64_t list) {
                // The inverse of ListOf.
                const Axis axis = (bins.offsets ? list % 2 == 0 : list < bins.rows) ? kY : kX;
                const auto line = static_cast<int32_t>(axis == kY ? list : list - bins.rows);
                const Bin bin = bins.offsets ? bins.BinAt(roi * bins.bins_per_roi() + list / 2)
                                             : Bin{roi, line, line, 0};

                const int64_t index = bins.ListIndex(bin, axis), image = bins.rois.Image(roi);
                const int level = levels.LevelOf(roi);
                const SampleLayout<R>& layout = levels.Layout(level);
                TapList<R> taps(bins.taps + index * bins.capacity, bins.capacity);
                const bool bad = layout.IsBad(roi);
                if (!bad && image >= 0 && layout.cells() > 0) layout.TapsOf(bin, axis, taps);
                bins.lists[index] = {bad ? -1 : static_cast<int32_t>(Max<int64_t>(image, 0)),
                                     taps.Finish(), level};
              });
  return bins;
}

template <typename R>
Bins<R> FindTaps(const Gpu& gpu, const SampleLayout<R>& layout) {
  return FindTaps<R>(gpu, OneLevel<R>{layout});
}

// Calls move(offset in the map, offset in the planes, pack) for each pack of each cell of each
// plane.
template <typename R, typename Move>
void ForEachPlanePack(const Gpu& gpu, const SampleLayout<R>& g, Move move) {
  const int64_t packs = CeilDiv(g.depth, kPack);
  gpu.ForEach(g.batch * g.cells(), packs * g.planes(), [=] DETOPS_DEVICE(int64_t cell, int64_t n) {
    const int64_t image = cell / g.cells(), plane = n / packs;
    const Plane to = g.PlaneAt(image * g.planes() + plane);
    move(cell * g.channels + g.FirstChannel(plane), to.At(0, cell - image * g.cells()),
         n - plane * packs);
  });
}

template <typename T>
Rows<const T> Repacked(const Gpu& gpu, const Bins<Real<T>>& bins, const T* map) {
  if (!bins.repacked()) return {map, bins.depth};
  const Rows<T> planes(gpu.Scratch<T>(bins.planes_size()), bins.depth, bins.stride);
  const int64_t groups = bins.groups();
  ForEachPlanePack(gpu, bins, [=] DETOPS_DEVICE(int64_t from, int64_t to, int64_t pack) {
    Pack<Real<T>> values{};
    for (int i = 0; i < kPack; ++i) {
      if (planes.Has(pack, i)) values[i] = Widen(map[from + (pack * kPack + i) * groups]);
    }
    planes.Write(to, pack, values);
  });
  return {planes.data, bins.depth, bins.stride};
}

template <typename T>
void Unpack(const Gpu& gpu, const Bins<Real<T>>& bins, const Rows<const T>& planes, T* map) {
  const int64_t groups = bins.groups();
  ForEachPlanePack(gpu, bins, [=] DETOPS_DEVICE(int64_t to, int64_t from, int64_t pack) {
    const Pack<Real<T>> values = planes.Read(from, pack);
    for (int i = 0; i < kPack; ++i) {
      if (planes.Has(pack, i)) map[to + (pack * kPack + i) * groups] = Narrow<T>(values[i]);
    }
  });
}

template <typename T>
void Pool(const Gpu& gpu, const Bins<Real<T>>& bins, const T* features, T* target) {
  const Rows<const T> planes = Repacked(gpu, bins, features);
  const Rows<T> pooled(target, bins.depth);
  gpu.ForEach(bins.count(), pooled.packs(), [=] DETOPS_DEVICE(int64_t index, int64_t pack) {
    const Bin bin = bins.BinAt(index);
    const Pack<Real<T>> sum = Gather(planes, bins.PlaneFor(bin), bins.FootprintOf(bin), pack);
    pooled.Write(index * bins.depth, pack, bins.OfBadRoi(bin) ? NanPack<Real<T>>() : sum);
  });
}

template <typename T>
void Run(const Gpu& gpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  const auto bins = FindTaps(gpu, SampleLayout<Real<T>>(op, args));
  InChannelsLast(gpu, op.channels_first, args.features, args.pooled,
                 [&](const T* features, T* pooled) { Pool(gpu, bins, features, pooled); });
}

template <typename T>
void SumFeaturesGrad(const Gpu& gpu, const Bins<Real<T>>& bins, const T* grad, T* features_grad) {
  using R = Real<T>;
  const Rows<const T> grads(grad, bins.depth);
  T* planes = bins.repacked() ? gpu.Scratch<T>(bins.planes_size()) : features_grad;
  const SumTarget<T> target = {planes, bins.planes_size(), bins.depth, bins.stride, bins.count()};
  Scatter(gpu, target, bins.count(), grads.packs(),
          [=] DETOPS_DEVICE(int64_t index, int64_t pack, const Sums<R>& sums) {
            const Bin bin = bins.BinAt(index);
            ScatterGrad(sums, bins.PlaneFor(bin), bins.FootprintOf(bin), pack,
                        grads.Read(index * bins.depth, pack));
          });
  if (bins.repacked()) Unpack<T>(gpu, bins, {planes, bins.depth, bins.stride}, features_grad);
}

template <typename T>
void Run(const Gpu& gpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  const auto bins = FindTaps(gpu, SampleLayout<Real<T>>(op, args));
  InChannelsLast(gpu, op.channels_first, args.grad, args.features_grad,
                 [&](const T* grad, T* sums) { SumFeaturesGrad(gpu, bins, grad, sums); });
  FillImagesWithNan(gpu, args.features_grad, ImagesOfBadRois(gpu, bins, bins.batch));
}

template <typename T>
void Run(const Gpu& gpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  R* offsets_grad = args.offsets_grad.data;
  if (args.grad.size() == 0) return gpu.Fill(offsets_grad, args.offsets_grad.size(), 0);
  const auto bins = FindTaps(gpu, SampleLayout<R>(op, args));
  const Rows<const T> planes = Repacked(gpu, bins, args.features.data);
  const Rows<const T> grads(args.grad.data, bins.depth);

  gpu.SumLanes(
      args.offsets_grad.size() / 2,
      [=] DETOPS_DEVICE(int64_t pair, int lane) {
        const int64_t part = pair / bins.classes, line = part / bins.part_cols;
        const Range rows =
            BinsOf(static_cast<int32_t>(line % bins.part_rows), bins.rows, bins.part_rows);
        const Range cols =
            BinsOf(static_cast<int32_t>(part % bins.part_cols), bins.cols, bins.part_cols);
        Bin bin = {line / bins.part_rows, 0, 0, static_cast<int32_t>(pair % bins.classes)};
        Pack<R> derivatives{};
        for (bin.row = static_cast<int32_t>(rows.begin); bin.row < rows.end; ++bin.row) {
          for (bin.col = static_cast<int32_t>(cols.begin); bin.col < cols.end; ++bin.col) {
            for (int64_t pack = lane; pack < grads.packs(); pack += kSumLanes) {
              Differentiate(planes, bins.PlaneFor(bin), bins.FootprintOf(bin), pack,
                            grads.Read(bins.Index(bin) * bins.depth, pack), derivatives);
            }
          }
        }
        return derivatives;
      },
      [=] DETOPS_DEVICE(int64_t pair, const Pack<R>& derivatives) {
        offsets_grad[2 * pair] = derivatives[kByOffsetX];
        offsets_grad[2 * pair + 1] = derivatives[kByOffsetY];
      });
  FillRowsWithNan(gpu, args.offsets_grad, bins.rois.count(),
                  [=] DETOPS_DEVICE(int64_t roi) { return bins.IsBad(roi); });
}

template <typename T>
void Run(const Gpu& gpu, const RoiSampleJointGrad& op, const RoiSampleJointGrad::Args<T>& args) {
  if (args.features_grad.size() > 0) {
    Run(gpu, RoiSampleGrad{op},
        RoiSampleGrad::Args<T>{args.features, args.rois, args.offsets, args.grad,
                               args.features_grad});
  }
  if (args.offsets_grad.size() > 0) Run<T>(gpu, RoiSampleOffsetsGrad{op}, args);
}

template <typename T>
void Run(const Gpu& gpu, const MultilevelRoiAlign& op, const MultilevelRoiAlign::Args<T>& args) {
  using R = Real<T>;
  const Bins<R> bins = FindTaps<R>(gpu, Pyramid<R>(op, args));
  const auto maps = args.maps();
  const Rows<T> pooled(args.pooled.data, bins.depth);
  gpu.ForEach(bins.count(), pooled.packs(), [=] DETOPS_DEVICE(int64_t index, int64_t pack) {
    const Bin bin = bins.BinAt(index);
    const In<T, 4> map = maps[bins.LevelOf(bin)];
    const Pack<R> sum = Gather(Rows<const T>(map.data, bins.depth), bins.PlaneOn(map.shape, bin),
                               bins.FootprintOf(bin), pack);
    pooled.Write(index * bins.depth, pack, bins.OfBadRoi(bin) ? NanPack<R>() : sum);
  });
}

template <typename T>
void Run(const Gpu& gpu, const MultilevelRoiAlignGrad& op,
         const MultilevelRoiAlignGrad::Args<T>& args) {
  using R = Real<T>;
  const Bins<R> bins = FindTaps<R>(gpu, Pyramid<R>(op, args));
  const Rows<const T> grads(args.grad.data, bins.depth);
  const BadImages bad = ImagesOfBadRois(gpu, bins, bins.batch);
  for (int level = 0; level < op.levels; ++level) {
    const Out<T, 4> map = args.map_grads()[level];
    const SumTarget<T> target = {map.data, map.size(), bins.depth, bins.depth, bins.count()};
    Scatter(gpu, target, bins.count(), grads.packs(),
            [=] DETOPS_DEVICE(int64_t index, int64_t pack, const Sums<R>& sums) {
              const Bin bin = bins.BinAt(index);
              if (bins.LevelOf(bin) != level) return;
              ScatterGrad(sums, bins.PlaneOn(map.shape, bin), bins.FootprintOf(bin), pack,
                          grads.Read(index * bins.depth, pack));
            });
    FillImagesWithNan(gpu, map, bad);
  }
}

}  // namespace

DETOPS_KERNEL(RoiSample)
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)
DETOPS_KERNEL(RoiSampleJointGrad)
DETOPS_KERNEL(MultilevelRoiAlign)
DETOPS_KERNEL(MultilevelRoiAlignGrad)

}  // namespace detops
