#include "cc/roi_sample/op.h"

#include "cc/roi_sample/cpu_planes.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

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

  // Calls visit(bin, footprint) for the bins of `rois` that read `plane`.
  template <typename Visit>
  DETOPS_INLINE void ForEachBin(int64_t plane, const int64_t* rois, int64_t count,
                                Visit visit) const {
    const auto group = static_cast<int32_t>(plane % this->groups());
    const auto offset_class = static_cast<int32_t>(plane / this->groups());
    const Range rows = BinsOf(group / this->group_cols, this->rows, this->group_rows);
    const Range cols = BinsOf(group % this->group_cols, this->cols, this->group_cols);
    for (int64_t n = 0; n < count; ++n) {
      const Lists& lists = lists_[rois[n]];
      for (auto row = static_cast<int32_t>(rows.begin); row < rows.end; ++row) {
        for (auto col = static_cast<int32_t>(cols.begin); col < cols.end; ++col) {
          const Bin bin = {rois[n], row, col, offset_class};
          visit(bin,
                Footprint<Taps<R>>{lists[this->ListOf(bin, kY)], lists[this->ListOf(bin, kX)]});
        }
      }
    }
  }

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

// Calls visit(planes, plane, bin, footprint) for every bin of every ROI that is not padding. It
// goes plane by plane, so that each stays in cache.
template <typename T, typename Visit>
void ReadBins(const Cpu& cpu, const Bins<Real<T>>& bins, const T* features, Visit visit) {
  cpu.ForParts(bins.batch, bins.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const std::vector<int64_t>& rois = bins.rois_of[image];
    const auto count = static_cast<int64_t>(rois.size());
    if (count == 0) return;
    const T* map = features + image * bins.cells() * bins.channels;
    const int64_t size = bins.planes() * bins.plane_size();
    const Buffer<T> repacked(bins.repacked() ? size : 0);
    if (bins.repacked()) Repack(inner, bins, map, repacked.data());
    const Reader<T> planes(bins.repacked() ? repacked.data() : map, size);

    const int64_t cost = bins.cost_per_roi() / bins.planes();
    inner.ForRanges(bins.planes() * count, cost, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin / count; plane * count < end; ++plane) {
        const int64_t first = Max<int64_t>(begin - plane * count, 0);
        bins.ForEachBin(plane, rois.data() + first, Min(end - plane * count, count) - first,
                        [&](const Bin& bin, const auto& footprint) {
                          visit(planes, bins.PlaneAt(plane), bin, footprint);
                        });
      }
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
           [&](const Reader<T>& planes, Plane plane, const Bin& bin, const auto& footprint) {
             T* row = &args.pooled[bins.Index(bin) * bins.depth];
             Gather(planes, plane, footprint, {0, bins.depth}, row);
           });
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const Bins<R> bins(cpu, op, args);
  const Reader<T> grad(args.grad);
  // A plane of a position-sensitive map meets about one bin of each ROI.
  const int64_t look_ahead = 6 * bins.depth * (bins.repacked() ? bins.bins_per_roi() : 1);

  cpu.ForParts(bins.batch, bins.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
    const std::vector<int64_t>& rois = bins.rois_of[image];
    T* map = args.features_grad.data + image * bins.cells() * bins.channels;
    const Buffer<T> repacked(bins.repacked() ? bins.planes() * bins.plane_size() : 0);
    T* planes = bins.repacked() ? repacked.data() : map;

    const int64_t cost = CeilDiv(bins.cost_per_image(), bins.planes());
    image_cpu.ForParts(bins.planes(), cost, [&](const Cpu& plane_cpu, int64_t plane) {
      const MapToSum<T> target = {planes + plane * bins.plane_size(), bins.height, bins.width,
                                  bins.stride};
      SumTiles<kMaxStripVectors>(plane_cpu, target, {0, bins.depth}, [&](const auto tile) {
        bins.ForEachBin(plane, rois.data(), static_cast<int64_t>(rois.size()),
                        [&](const Bin& bin, const auto& footprint) {
                          if (!tile.Meets(footprint.ys.cells())) return;
                          const int64_t row = bins.Index(bin) * bins.depth;
                          grad.Prefetch(row + look_ahead, tile.channels);
                          Spread(tile, footprint, grad.Read(row, tile.channels));
                        });
      });
    });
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
           [&](const Reader<T>& planes, Plane plane, const Bin& bin, const auto& footprint) {
             const int64_t index = bins.Index(bin);
             terms[index] =
                 Differentiate(planes, plane, footprint, {0, bins.depth}, grad, index * bins.depth);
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
