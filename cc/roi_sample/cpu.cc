#include "cc/roi_sample/op.h"

#include "cc/roi/cpu_order.h"
#include "cc/roi_sample/cpu_planes.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

// What a kernel needs of a bin: its number (SampleGeometry::Index) and its taps.
template <typename R>
struct Visit {
  int64_t index;
  Footprint<Taps<R>> footprint;
};

// The taps of every bin, found once for all channels.
template <typename R>
class Bins : public SampleGeometry<R> {
 public:
  template <typename Args>
  Bins(const Cpu& cpu, const RoiSampleAttrs& op, const Args& args)
      : SampleGeometry<R>(op, args),
        rois_of(this->batch, Checked().count(),
                [&](int64_t roi) { return this->cells() > 0 ? this->rois.Image(roi) : -1; }),
        lists_(this->rois.count()) {
    cpu.ForRanges(this->rois.count(), 128 * this->lists_per_roi(), [&](int64_t begin, int64_t end) {
      for (int64_t roi = begin; roi < end; ++roi) {
        if (this->cells() > 0 && this->rois.Image(roi) >= 0) FindTaps(roi);
      }
    });
  }

  // The bins of the image's ROIs that read `band` of `plane`, in the best order for the cache. Bins
  // that read nothing count as lying in the first row.
  std::vector<Visit<R>> Reading(int64_t image, int64_t plane, Range band) const {
    const auto group = static_cast<int32_t>(plane % this->groups());
    const auto offset_class = static_cast<int32_t>(plane / this->groups());
    const Range rows = BinsOf(group / this->group_cols, this->rows, this->group_rows);
    const Range cols = BinsOf(group % this->group_cols, this->cols, this->group_cols);
    std::vector<Visit<R>> visits;
    const auto all = static_cast<int64_t>(rois_of[image].size()) * rows.size() * cols.size();
    visits.reserve(all);
    for (int64_t roi : rois_of[image]) {
      const Lists& lists = lists_[roi];
      for (auto row = static_cast<int32_t>(rows.begin); row < rows.end; ++row) {
        for (auto col = static_cast<int32_t>(cols.begin); col < cols.end; ++col) {
          const Bin bin = {roi, row, col, offset_class};
          const Taps<R> ys = lists[this->ListOf(bin, kY)], xs = lists[this->ListOf(bin, kX)];
          if (ys.cells().begin >= band.end || Max<int64_t>(ys.cells().end, 1) <= band.begin)
            continue;
          __builtin_prefetch(xs.last);
          visits.push_back({this->Index(bin), {ys, xs}});
        }
      }
    }
    SortByPlace(visits, all, this->height, this->width, this->depth, [](const Visit<R>& visit) {
      return Cell{visit.footprint.ys.cells().begin, visit.footprint.xs.cells().begin};
    });
    return visits;
  }

  int64_t cost_per_plane() const { return CeilDiv(cost_per_image(), this->planes()); }
  int64_t cost_per_roi() const { return 8 * this->bins_per_roi() * RoundUp(this->depth, 8); }
  int64_t cost_per_image() const {
    return this->cells() * this->channels +
           cost_per_roi() * CeilDiv(this->rois.count(), Max<int64_t>(this->batch, 1));
  }

  const ItemsByImage rois_of;

 private:
  struct Lists {
    std::vector<Tap<R>> taps;
    std::vector<int64_t> starts;

    Taps<R> operator[](int64_t list) const {
      return {taps.data() + starts[list], taps.data() + starts[list + 1]};
    }
  };

  const Rois& Checked() const {
    this->rois.Check();
    if (this->sampling != Sampling::kAlign) return this->rois;
    for (int64_t roi = 0; roi < this->rois.count(); ++roi) {
      if (this->rois.Image(roi) < 0) continue;
      if (this->Aligned(roi, kY).within_limit() && this->Aligned(roi, kX).within_limit()) continue;
      Refuse(this->rois.Name(roi), ", ", Listed<float>{this->rois.Box(roi), 4},
             ", is past the limit of ", AlignedBins::kMaxSamples,
             " samples along a bin. Clip it to the image, or set `sampling_ratio`.");
    }
    return this->rois;
  }

  // In the order of ListOf.
  void FindTaps(int64_t roi) {
    Lists& lists = lists_[roi];
    lists.taps.reserve(4 * this->lists_per_roi());
    lists.starts.reserve(this->lists_per_roi() + 1);
    lists.starts.push_back(0);
    const auto emit = [&](const Tap<R>& tap) { lists.taps.push_back(tap); };
    const auto close = [&] { lists.starts.push_back(static_cast<int64_t>(lists.taps.size())); };
    if (!this->offsets) {
      for (Axis axis : {kY, kX}) {
        for (int32_t i = 0; i < (axis == kY ? this->rows : this->cols); ++i) {
          this->TapsOf({roi, i, i, 0}, axis, emit);
          close();
        }
      }
      return;
    }
    const RoundedBins bins[] = {this->Deformable(roi, kY), this->Deformable(roi, kX)};
    for (Bin bin = {roi, 0, 0, 0}; bin.row < this->rows; ++bin.row) {
      for (bin.col = 0; bin.col < this->cols; ++bin.col) {
        for (bin.offset_class = 0; bin.offset_class < this->classes; ++bin.offset_class) {
          const R* shift = this->offsets + this->OffsetsAt(bin);
          for (Axis axis : {kY, kX}) {
            this->MovedTapsOf(bins[axis], bin, axis, shift, emit);
            close();
          }
        }
      }
    }
  }

  std::vector<Lists> lists_;
};

// Calls task(planes, plane, first visit, end) until every bin of every ROI that is not padding has
// had its turn. It goes plane by plane, so that each stays in cache.
template <typename T, typename Task>
void ReadBins(const Cpu& cpu, const Bins<Real<T>>& bins, const T* features, Task task) {
  cpu.ForParts(bins.batch, bins.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
    if (bins.rois_of[image].empty()) return;
    const T* map = features + image * bins.cells() * bins.channels;
    const int64_t size = bins.planes() * bins.plane_size();
    const Buffer<T> repacked(bins.repacked() ? size : 0);
    if (bins.repacked()) Repack(image_cpu, bins, map, repacked.data());
    const Reader<T> planes(bins.repacked() ? repacked.data() : map, size);

    image_cpu.ForParts(
        bins.planes(), bins.cost_per_plane(), [&](const Cpu& plane_cpu, int64_t index) {
          const auto order = bins.Reading(image, index, {0, bins.height});
          const Plane plane = bins.PlaneAt(index);
          const auto count = static_cast<int64_t>(order.size());
          // Where the bins will read most of a small plane, one sweep fetches it faster than they
          // do.
          if (bins.repacked() && 16 * count > bins.cells())
            planes.Prefetch(plane.origin, {0, bins.plane_size()});
          plane_cpu.ForRanges(count, 8 * RoundUp(bins.depth, 8), [&](int64_t begin, int64_t end) {
            task(planes, plane, order.data() + begin, order.data() + end);
          });
        });
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  using R = Real<T>;
  const Bins<R> bins(cpu, op, args);
  const int64_t roi_size = bins.bins_per_roi() * bins.depth;
  for (int64_t roi : bins.rois_of[-1]) std::fill_n(&args.pooled[roi * roi_size], roi_size, T{});
  ReadBins(cpu, bins, args.features.data,
           [&](const Reader<T>& planes, Plane plane, const Visit<R>* bin, const Visit<R>* end) {
             const Writer<T> pooled(args.pooled, bins.depth);
             for (; bin < end; ++bin) {
               Gather(planes, plane, bin->footprint, {0, bins.depth}, pooled,
                      bin->index * bins.depth);
             }
           });
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const Bins<R> bins(cpu, op, args);
  const Reader<T> grad(args.grad);
  const size_t look_ahead = bins.depth < 128 ? 8 : 2;

  cpu.ForParts(bins.batch, bins.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
    T* map = args.features_grad.data + image * bins.cells() * bins.channels;
    const Buffer<T> repacked(bins.repacked() ? bins.planes() * bins.plane_size() : 0);
    T* planes = bins.repacked() ? repacked.data() : map;

    const auto sum_plane = [&](const Cpu& plane_cpu, int64_t plane) {
      const MapToSum<T> target = {planes + plane * bins.plane_size(), bins.height, bins.width,
                                  bins.stride};
      // The planes' padding is summed too, and then ignored.
      SumTiles(plane_cpu, target, {0, bins.stride}, [&](const Tile<R>& tile) {
        const auto order = bins.Reading(image, plane, tile.rows);
        for (size_t n = 0; n < order.size(); ++n) {
          const int64_t later = order[Min(n + look_ahead, order.size() - 1)].index;
          Spread(tile, order[n].footprint, grad, order[n].index * bins.depth, later * bins.depth);
        }
      });
    };
    image_cpu.ForParts(bins.planes(), bins.cost_per_plane(), sum_plane);
    if (bins.repacked()) Unpack(image_cpu, bins, planes, map);
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  std::fill_n(args.offsets_grad.data, args.offsets_grad.size(), R{0});
  if (args.grad.size() == 0) return;
  const Bins<R> bins(cpu, op, args);
  const Reader<T> grad(args.grad);

  // Bins in different planes can share an offset, so their terms are added up afterwards.
  std::vector<std::array<R, kDerivatives>> terms(bins.rois.count() * bins.bins_per_roi());
  ReadBins(cpu, bins, args.features.data,
           [&](const Reader<T>& planes, Plane plane, const Visit<R>* bin, const Visit<R>* end) {
             for (; bin < end; ++bin) {
               if (end - bin > 8) grad.Prefetch(bin[8].index * bins.depth, {0, bins.depth});
               terms[bin->index] = Differentiate(planes, plane, bin->footprint, {0, bins.depth},
                                                 grad, bin->index * bins.depth);
             }
           });
  cpu.ForRanges(bins.rois.count(), 16 * bins.bins_per_roi(), [&](int64_t begin, int64_t end) {
    for (Bin bin = {begin, 0, 0, 0}; bin.roi < end; ++bin.roi) {
      for (bin.row = 0; bin.row < bins.rows; ++bin.row) {
        for (bin.col = 0; bin.col < bins.cols; ++bin.col) {
          R* sums = &args.offsets_grad[bins.OffsetsAt(bin)];
          for (int32_t k = 0; k < bins.classes; ++k) {
            sums[2 * k] += terms[bins.Index(bin) + k][kByOffsetX];
            sums[2 * k + 1] += terms[bins.Index(bin) + k][kByOffsetY];
          }
        }
      }
    }
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSample)
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)

}  // namespace detops
