#include "cc/roi_max_pool/op.h"

#include "cc/roi_max_pool/cpu_maxima.h"
#include "cc/roi_max_pool/cpu_runs.h"
#include "cc/roi_max_pool/cpu_windows.h"

namespace detops {
namespace {

// Zeroes the padding ROIs, and calls pool(cpu, plane, windows) for the others of each image.
template <typename T, typename Pool>
void PoolImages(const Cpu& cpu, const MaxPoolBatch& batch, const Out<T, 5>& pooled, Pool pool) {
  batch.ZeroThoseOfNoImage(pooled.data);
  cpu.ForParts(batch.images, batch.cost_per_image, [&](const Cpu& inner, int64_t image) {
    pool(inner, batch.PlaneOf(image), Windows(batch, image));
  });
}

// Writes the bins of one image, from one task.
template <typename T, typename R = Real<T>>
class Pooler {
 public:
  Pooler(const Reader<T>& features, Plane plane, const Out<T, 5>& pooled)
      : features_(features),
        plane_(plane),
        pooled_(pooled, plane.stride),
        patch_(features, plane, plane.stride) {}

  void FromMap(const Visit<Side>* visit, const Visit<Side>* end) const {
    FromMap(visit, end, {0, plane_.stride});
  }

  void FromMap(const Visit<Side>* visit, const Visit<Side>* end, Range channels) const {
    for (; visit < end; ++visit) {
      const Window window(plane_, *visit);
      const bool empty = visit->reads() == 0;
      ForEachStrip<T>(channels, [&](auto strip) DETOPS_INLINED {
        pooled_.Write(visit->index() * plane_.stride, strip,
                      empty ? Strip<R, strip.kVectors>{} : Maximum(window, strip));
      });
    }
  }

  void FromPatch(const Cluster<Side>& cluster) {
    Vec<R>* runs = runs_.data();
    ListRuns(cluster, patch_);
    ForEachStrip<T, kPatchStripVectors>({0, plane_.stride}, [&](auto strip) {
      Vec<IntLike<R>> has_nan{};
      patch_.Copy(strip, runs, [&](Vec<R> values) {
        has_nan |= values != values;
        return values;
      });
      if (Any(has_nan)) return FromMap(cluster.first, cluster.last, strip.range());
      FindRunMaxima<strip.kVectors>(runs, cluster.cells());
      FromRuns(runs, strip);
    });
  }

 private:
  template <int kVectors>
  DETOPS_INLINE Strip<R, kVectors> Maximum(const Window& window, Channels<kVectors> strip) const {
    Strip<R, kVectors> best;
    if (QuickMaximum(features_, window, strip, best)) return best;
    for (int v = 0; v < kVectors; ++v) {
      best[v] = Argmax(features_, window, strip.first + v * kLanes<R>).values;
    }
    return best;
  }

  template <int kVectors>
  [[gnu::noinline]] void FromRuns(const Vec<R>* runs, Channels<kVectors> strip) const {
    patch_.ForEachBin(strip, [&](FlatBin<int32_t> bin, const auto&) DETOPS_INLINED {
      if (bin.first == bin.last) return pooled_.Write(bin.row, strip, {});
      pooled_.Write(bin.row, strip, MaximumOfRuns<R, kVectors, kVectors>(runs, bin));
    });
  }

  const Reader<T>& features_;
  const Plane plane_;
  const Writer<T> pooled_;
  Patch<T, int32_t> patch_;
  const Buffer<Vec<R>> runs_{kRunVectors};
};

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPool& op, const RoiMaxPool::Args<T>& args) {
  const MaxPoolBatch batch(op, args);
  const Reader<T> features(args.features);
  PoolImages(cpu, batch, args.pooled, [&](const Cpu& inner, Plane plane, const Windows& windows) {
    windows.Plan().Run(inner, batch.cost_per_bin,
                       [&] { return Pooler<T>(features, plane, args.pooled); });
  });
}

template <typename T>
void SelectBin(const Reader<T>& features, Plane plane, const Visit<Side>& visit,
               const RoiMaxPoolSelect::Args<T>& args) {
  constexpr int64_t kStep = kLanes<Real<T>>;
  const int64_t channels = plane.stride;
  T* row = args.pooled.data + visit.index() * channels;
  if (visit.reads() == 0) return std::fill(row, row + channels, T{});
  for (int64_t first = 0; first < channels; first += kStep) {
    const auto cells = Argmax(features, Window(plane, visit), first).cells;
    for (int64_t c = first; c < Min(first + kStep, channels); ++c) {
      row[c] = args.values[plane.At(0, cells[c - first]) + c];
    }
  }
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolSelect& op, const RoiMaxPoolSelect::Args<T>& args) {
  const MaxPoolBatch batch(op, args);
  const Reader<T> features(args.features);
  PoolImages(cpu, batch, args.pooled, [&](const Cpu& inner, Plane plane, const Windows& windows) {
    const Tour tour(windows.grids(), batch.channels);
    inner.ForRanges(tour.size(), batch.cost_per_bin, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) SelectBin(features, plane, tour[n], args);
    });
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiMaxPool)
DETOPS_KERNEL(RoiMaxPoolSelect)

}  // namespace detops
