#include "cc/roi_sample/op.h"

#include "cc/roi/cpu_walk.h"
#include "cc/roi_sample/cpu_batch.h"
#include "cc/taps/cpu.h"

namespace detops {
namespace {

template <typename R>
struct Term {
  uint32_t cell;  // of a patch
  R weight;
};

// A small bin's sizes cannot be predicted, so it is listed as if it had kFewTaps each way. What is
// too much is written over, or never read.
DETOPS_INLINE void ListFewTerms(const Cluster<TapSide<float>>& cluster, const Tap<float>* ys,
                                const Tap<float>* xs, int32_t cols, Term<float>* terms) {
  static_assert(kFewTaps == 4 && kSpareTerms == kFewTaps * kFewTaps);
  using Bits = VectorOf<uint32_t, 16>::Type;
  const auto cells =
      BitCast<Bits>(VectorOf<int32_t, 16>::Type{xs[0].cell, xs[1].cell, xs[2].cell, xs[3].cell});
  const VectorOf<float, 16>::Type weights = {xs[0].weight, xs[1].weight, xs[2].weight,
                                             xs[3].weight};
  for (int i = 0; i < kFewTaps; ++i, terms += cols) {
    const Bits row = cells + static_cast<uint32_t>(PatchCell(cluster, ys[i].cell, 0));
    const auto products = BitCast<Bits>(ys[i].weight * weights);
    const Bits first = Shuffle<0, 4, 1, 5>(row, products),
               second = Shuffle<2, 6, 3, 7>(row, products);
    std::memcpy(terms, &first, sizeof first);
    std::memcpy(terms + 2, &second, sizeof second);
  }
}

// Returns the end of the bin's terms.
template <typename R>
DETOPS_INLINE Term<R>* ListTerms(const Cluster<TapSide<R>>& cluster, TapSide<R> ys, TapSide<R> xs,
                                 Term<R>* terms) {
  if constexpr (std::is_same_v<R, float>) {
    if (Max(ys.size, xs.size) <= kFewTaps) {
      ListFewTerms(cluster, ys.taps, xs.taps, xs.size, terms);
      return terms + ys.size * xs.size;
    }
  }
  for (const Tap<R> y : ys.list()) {
    const uint32_t row = PatchCell(cluster, y.cell, 0);
    for (const Tap<R> x : xs.list()) *terms++ = {row + x.cell, y.weight * x.weight};
  }
  return terms;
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

  void FromPatch(const Cluster<TapSide<R>>& cluster) {
    patch_.Assign(cluster, [cluster](const Visit<TapSide<R>>& visit, Term<R>* terms) {
      return ListTerms(cluster, *visit.ys, *visit.xs, terms);
    });
    ForEachStrip<T, kPatchStripVectors>({0, depth_}, [&](auto strip) {
      patch_.Copy(strip, cells_.data(), [&](Vec<R> values) { return values; });
      SumTerms(cells_.data(), strip);
    });
  }

 private:
  template <int kVectors>
  [[gnu::noinline]] void SumTerms(const Vec<R>* cells, Channels<kVectors> strip) const {
    patch_.ForEachBin(strip, [&](FlatBin<Term<R>> bin, const auto&) DETOPS_INLINED {
      Strip<R, kVectors> sum{};
      for (const Term<R>* term = bin.first; term < bin.last; ++term) {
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
  Patch<T, Term<R>> patch_;
  const Buffer<Vec<R>> cells_{kPatchVectors};
};

template <typename T>
void Run(const Cpu& cpu, const RoiSample& op, const RoiSample::Args<T>& args) {
  using R = Real<T>;
  const Batch<R> batch(op, args);
  batch.ZeroThoseOfNoImage(args.pooled.data);

  const auto sample = [&](const Cpu& inner, const Reader<T>& planes, Plane plane,
                          const PlaneBins<R>& bins) {
    Walk(bins.grids(), batch.depth, bins.reads()).Run(inner, batch.cost_per_bin, [&] {
      return Sampler<T>(planes, plane, batch.depth, args.pooled);
    });
  };
  ReadPlanes(cpu, batch, args.features.data, sample);
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSample)

}  // namespace detops
