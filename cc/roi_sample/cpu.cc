#include "cc/roi_sample/op.h"

#include "cc/roi/cpu_walk.h"
#include "cc/roi_sample/cpu_batch.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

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

  void FromPatch(const Cluster<TapSide<R>>& cluster) {
    patch_.Assign(cluster, [cluster](const Visit<TapSide<R>>& visit, Term* term) {
      for (const Tap<R> y : visit.ys->list()) {
        const int32_t row = PatchCell(cluster, y.cell, 0);
        for (const Tap<R> x : visit.xs->list()) *term++ = {row + x.cell, y.weight * x.weight};
      }
      return term;
    });
    ForEachStrip<R>({0, depth_}, [&](auto strip) {
      patch_.Copy(strip, cells_.data(), [&](Vec<R> values) { return values; });
      SumTerms(cells_.data(), strip);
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
  const Buffer<Vec<R>> cells_{kPatchVectors};
};

template <typename T>
void Run(const Cpu& cpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  using R = Real<T>;
  const Batch<R> batch(op, args);
  const int64_t roi_size = batch.bins_per_roi() * batch.depth;
  for (int64_t roi : batch.rois_of[-1]) std::fill_n(&args.pooled[roi * roi_size], roi_size, T{});

  const auto sample = [&](const Cpu& inner, const Reader<T>& planes, Plane plane,
                          const PlaneBins<R>& bins) {
    Walk(bins.grids(), batch.depth, bins.reads()).Run(inner, batch.cost_per_bin(), [&] {
      return Sampler<T>(planes, plane, batch.depth, args.pooled);
    });
  };
  ReadPlanes(cpu, batch, args.features.data, sample);
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSample)

}  // namespace detops
