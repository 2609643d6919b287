#include "cc/roi_sample/op.h"

#include "cc/roi_sample/cpu_bins.h"
#include "cc/roi_sample/cpu_planes.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

// The geometry, with its ROIs checked and listed by image.
template <typename R>
class Batch : public SampleGeometry<R> {
 public:
  template <typename Args>
  Batch(const RoiSampleAttrs& op, const Args& args)
      : SampleGeometry<R>(op, args), rois_of(this->batch, Checked().count(), [&](int64_t roi) {
          return this->cells() > 0 ? this->rois.Image(roi) : -1;
        }) {}

  bool wide() const { return this->depth >= kWideChannels; }
  // For bins that work on the map itself.
  Order order() const { return wide() ? Order::kByPlace : Order::kAsListed; }

  int64_t cost_per_bin() const { return 8 * RoundUp(this->depth, 8); }
  int64_t cost_per_plane() const { return CeilDiv(cost_per_image(), this->planes()); }
  int64_t cost_per_image() const {
    const int64_t rois = CeilDiv(this->rois.count(), Max<int64_t>(this->batch, 1));
    return this->cells() * this->channels + rois * this->bins_per_roi() * cost_per_bin();
  }

  const ItemsByImage rois_of;

 private:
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
};

// Calls read(cpu, planes, plane, bins) for each plane of each image that has ROIs.
template <typename T, typename Read>
void ReadPlanes(const Cpu& cpu, const Batch<Real<T>>& batch, const T* features, Read read) {
  cpu.ForParts(batch.batch, batch.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
    if (batch.rois_of[image].empty()) return;
    const T* map = features + image * batch.cells() * batch.channels;
    const int64_t size = batch.planes() * batch.plane_size();
    const Buffer<T> repacked(batch.repacked() ? size : 0);
    if (batch.repacked()) Repack(image_cpu, batch, map, repacked.data());
    const T* planes = batch.repacked() ? repacked.data() : map;
    const Reader<T> reader(planes, size);

    const auto read_plane = [&](const Cpu& plane_cpu, int64_t plane) {
      const PlaneBins<Real<T>> bins(plane_cpu, batch, batch.rois_of[image], planes, plane);
      read(plane_cpu, reader, batch.PlaneAt(plane), bins);
    };
    image_cpu.ForParts(batch.planes(), batch.cost_per_plane(), read_plane);
  });
}

// Writes the bins of one plane, from one task.
template <typename T, typename R = Real<T>>
class Sampler {
 public:
  Sampler(const Reader<T>& planes, Plane plane, int64_t depth, const Out<T, 5>& pooled)
      : planes_(planes),
        plane_(plane),
        depth_(depth),
        pooled_(pooled, depth),
        patch_(planes, plane, depth) {}

  void FromMap(const Visit<TapSide<R>>* visit, const Visit<TapSide<R>>* end) const {
    for (; visit < end; ++visit) {
      Gather(planes_, plane_, FootprintOf(*visit), {0, depth_}, pooled_, visit->index() * depth_);
    }
  }

  // Gives the same bits as FromMap.
  void FromPatch(const Cluster<TapSide<R>>& cluster, Vec<R>* cells) {
    patch_.Assign(cluster, [cluster](const Visit<TapSide<R>>& visit, Term* term) {
      for (const Tap<R> y : visit.ys->list()) {
        const int32_t row = PatchCell(cluster, y.cell, 0);
        for (const Tap<R> x : visit.xs->list()) *term++ = {row + x.cell, y.weight * x.weight};
      }
      return term;
    });
    ForEachStrip<R>({0, depth_}, [&](auto strip) {
      patch_.Copy(strip, cells, [&](Vec<R> values) { return values; });
      SumTerms(cells, strip);
    });
  }

 private:
  struct Term {
    int32_t cell;
    R weight;
  };

  template <int kVectors>
  [[gnu::noinline]] void SumTerms(const Vec<R>* cells, Channels<kVectors> strip) const {
    patch_.ForEachBin(strip, [&](FlatBin<Term> bin, const auto&) DETOPS_INLINED {
      Strip<R, kVectors> sum{};
      for (const Term* term = bin.first; term < bin.last; ++term) {
        const Vec<R>* cell = cells + int64_t{term->cell} * kVectors;
        const Vec<R> weight = Broadcast(term->weight);
        for (int v = 0; v < kVectors; ++v) sum[v] = MulAdd(weight, cell[v], sum[v]);
      }
      pooled_.Write(bin.row, strip, sum);
    });
  }

  const Reader<T>& planes_;
  const Plane plane_;
  const int64_t depth_;
  const Writer<T> pooled_;
  Patch<T, Term> patch_;
};

template <typename T>
void Run(const Cpu& cpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  using R = Real<T>;
  const Batch<R> batch(op, args);
  const int64_t roi_size = batch.bins_per_roi() * batch.depth;
  for (int64_t roi : batch.rois_of[-1]) std::fill_n(&args.pooled[roi * roi_size], roi_size, T{});

  const auto sample = [&](const Cpu& inner, const Reader<T>& planes, Plane plane,
                          const PlaneBins<R>& bins) {
    const bool patches = batch.wide() && IsCrowded(bins.reads(), batch.cells());
    const auto tour = bins.Sorted(patches ? Order::kByShape : batch.order());
    inner.ForRanges(tour.size(), batch.cost_per_bin(), [&](int64_t begin, int64_t end) {
      Sampler<T> sampler(planes, plane, batch.depth, args.pooled);
      if (!patches) return sampler.FromMap(&tour[begin], &tour[end]);
      const Buffer<Vec<R>> patch(kPatchVectors);
      tour.ForEachCluster({begin, end}, [&](const Cluster<TapSide<R>>& cluster) {
        if (SuitsPatch(cluster)) return sampler.FromPatch(cluster, patch.data());
        sampler.FromMap(cluster.first, cluster.last);
      });
    });
  };
  ReadPlanes(cpu, batch, args.features.data, sample);
}

template <typename T, typename R>
void SpreadOverTile(const Tour<TapSide<R>>& tour, const Tile<R>& tile, const Reader<T>& grad,
                    int64_t depth) {
  const Buffer<const Visit<TapSide<R>>*> visits(tour.size());
  int64_t count = 0;
  for (int64_t n = 0; n < tour.size(); ++n) {
    visits[count] = &tour[n];
    count += tile.Meets({tour[n].ys->begin, tour[n].ys->end});
  }
  const int64_t look_ahead = depth < 128 ? 8 : 2;
  for (int64_t n = 0; n < count; ++n) {
    const int64_t later = visits[Min(n + look_ahead, count - 1)]->index();
    Spread(tile, FootprintOf(*visits[n]), grad, visits[n]->index() * depth, later * depth);
  }
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const Batch<R> batch(op, args);
  const Reader<T> grad(args.grad);

  cpu.ForParts(batch.batch, batch.cost_per_image(), [&](const Cpu& image_cpu, int64_t image) {
    T* map = args.features_grad.data + image * batch.cells() * batch.channels;
    const Buffer<T> repacked(batch.repacked() ? batch.planes() * batch.plane_size() : 0);
    T* planes = batch.repacked() ? repacked.data() : map;

    const auto sum_plane = [&](const Cpu& plane_cpu, int64_t plane) {
      const PlaneBins<R> bins(plane_cpu, batch, batch.rois_of[image], planes, plane);
      const auto tour = bins.Sorted(batch.order());
      const MapToSum<T> target = {planes + plane * batch.plane_size(), batch.height, batch.width,
                                  batch.stride};
      // The planes' padding is summed too, and then ignored.
      SumTiles(plane_cpu, target, {0, batch.stride}, Cut::kRows,
               [&](const Tile<R>& tile) { SpreadOverTile(tour, tile, grad, batch.depth); });
    };
    image_cpu.ForParts(batch.planes(), batch.cost_per_plane(), sum_plane);
    if (batch.repacked()) Unpack(image_cpu, batch, planes, map);
  });
}

template <typename R>
using BinDerivatives = std::vector<std::array<R, kDerivatives>>;

template <typename R>
void AddUpByOffset(const Batch<R>& batch, const BinDerivatives<R>& terms, Range rois, R* grad) {
  for (Bin bin = {rois.begin, 0, 0, 0}; bin.roi < rois.end; ++bin.roi) {
    for (bin.row = 0; bin.row < batch.rows; ++bin.row) {
      for (bin.col = 0; bin.col < batch.cols; ++bin.col) {
        R* sums = grad + batch.OffsetsAt(bin);
        for (int32_t k = 0; k < batch.classes; ++k) {
          sums[2 * k] += terms[batch.Index(bin) + k][kByOffsetX];
          sums[2 * k + 1] += terms[batch.Index(bin) + k][kByOffsetY];
        }
      }
    }
  }
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  std::fill_n(args.offsets_grad.data, args.offsets_grad.size(), R{0});
  if (args.grad.size() == 0) return;
  const Batch<R> batch(op, args);
  const Reader<T> grad(args.grad);
  const int64_t depth = batch.depth;

  // Bins in different planes can share an offset, so their terms are added up afterwards.
  BinDerivatives<R> terms(batch.rois.count() * batch.bins_per_roi());
  const auto differentiate = [&](const Cpu& inner, const Reader<T>& planes, Plane plane,
                                 const PlaneBins<R>& bins) {
    const auto tour = bins.Sorted(batch.order());
    inner.ForRanges(tour.size(), batch.cost_per_bin(), [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        grad.Prefetch(tour[Min(n + 8, end - 1)].index() * depth, {0, depth});
        terms[tour[n].index()] = Differentiate(planes, plane, FootprintOf(tour[n]), {0, depth},
                                               grad, tour[n].index() * depth);
      }
    });
  };
  ReadPlanes(cpu, batch, args.features.data, differentiate);
  cpu.ForRanges(batch.rois.count(), 16 * batch.bins_per_roi(), [&](int64_t begin, int64_t end) {
    AddUpByOffset(batch, terms, {begin, end}, args.offsets_grad.data);
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSample)
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)

}  // namespace detops
