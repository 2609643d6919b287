#include "cc/roi_max_pool/op.h"

#include "cc/roi_max_pool/cpu_maxima.h"
#include "cc/roi_max_pool/cpu_runs.h"
#include "cc/roi_max_pool/cpu_windows.h"
#include "cc/simd/tiles.h"

namespace detops {
namespace {

// Adds the row of `grad` that starts at `row` to the maxima's cells, a lane at a time.
template <typename T, typename R>
[[gnu::noinline]] void AddAtArgmax(const Tile<R>& tile, const Reader<T>& features,
                                   const Window& window, Range channels, const Reader<T>& grad,
                                   int64_t row) {
  for (int64_t first = channels.begin; first < channels.end; first += kLanes<R>) {
    const auto cells = Argmax(features, window, first).cells;
    const Vec<R> terms = grad.Vector(row + first);
    for (int lane = 0; lane < kLanes<R>; ++lane) {
      const int64_t y = cells[lane] / tile.width, x = cells[lane] % tile.width;
      if (tile.Holds(y)) *tile.At(y, x, first + lane) += terms[lane];
    }
  }
}

// The same for a strip. A second walk over the window, which finds the first cell that holds each
// maximum, costs about as much as remembering places and adding by lanes, and is all vectors.
template <typename T, typename R, int kVectors>
DETOPS_INLINE void AddAtMaxima(const Tile<R>& tile, const Reader<T>& features, const Window& window,
                               Channels<kVectors> channels, const Reader<T>& grad, int64_t row) {
  Strip<R, kVectors> best;
  if (!QuickMaximum(features, window, channels, best)) {
    return AddAtArgmax(tile, features, window, channels.range(), grad, row);
  }
  Strip<R, kVectors> unspent = grad.Read(row, channels);
  const Tile<R> own = tile;  // A copy, which the stores below cannot alias.
  for (int64_t y = window.ys.begin; y < Min(window.ys.end, own.rows.end); ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const StripAt<T> cell = features.Direct(window.plane.At(y, x), channels);
      if (__builtin_expect(y < own.rows.begin, 0)) {
        for (int v = 0; v < kVectors; ++v) unspent[v] = Where(cell[v] != best[v], unspent[v]);
        continue;
      }
      R* sum = own.At(y, x, channels.first);
      for (int v = 0; v < kVectors; ++v, sum += kLanes<R>) {
        const auto holds = cell[v] == best[v];
        const Vec<R> term = Where(holds, unspent[v]);
        Store(sum, Load(sum) + term);
        unspent[v] = Where(~holds, unspent[v]);
      }
    }
  }
}

// Integers in the order of the values, with NaN on top. Equal values have equal ranks.
template <typename R, typename I = IntLike<R>>
DETOPS_INLINE Vec<I> RankOf(Vec<R> values) {
  constexpr I kTop = std::numeric_limits<I>::max();
  const auto bits = BitCast<Vec<I>>(values + 0);  // turns -0 into 0
  return values != values ? Broadcast(kTop) : bits ^ ((bits < 0) & kTop);
}

// Adds the gradients of one image's bins to a tile.
template <typename T, typename R = Real<T>, typename I = IntLike<R>>
class Router {
 public:
  Router(const Tile<R>& tile, const Reader<T>& features, Plane plane, const Reader<T>& grad)
      : tile_(tile),
        features_(features),
        plane_(plane),
        grad_(grad),
        patch_(features, plane, plane.stride) {}

  void FromMap(const Visit<Side>* visit, const Visit<Side>* end) const {
    for (; visit < end; ++visit) {
      const Window window(plane_, *visit);
      if (!tile_.Meets(window.ys) || visit->reads() == 0) continue;
      const Visit<Side>& later = visit[Min<int64_t>(2, end - visit - 1)];
      ForEachStrip<T, kHalfStrip>(tile_.channels, [&](auto strip) DETOPS_INLINED {
        grad_.Prefetch(later.index() * plane_.stride, strip);
        AddAtMaxima(tile_, features_, window, strip, grad_, visit->index() * plane_.stride);
      });
    }
  }

  // Each bin's gradient goes to the first run that holds its maximum. Each run then hands its sum
  // to one of its halves, down to the cells.
  void FromPatch(const Cluster<Side>& cluster) {
    if (!tile_.Meets(cluster.ys)) return;
    ListRuns(cluster, patch_);
    ForEachStrip<T, kPatchStripVectors>(tile_.channels, [&](auto strip) {
      constexpr int kVectors = strip.kVectors;
      patch_.Copy(strip, ranks_.data(), [&](Vec<R> values) { return RankOf<R>(values); });
      FindRunMaxima<kVectors>(ranks_.data(), cluster.cells());
      std::memset(sums_.data(), 0, kRunLevels * cluster.cells() * kVectors * sizeof(Vec<R>));
      AddToRuns(strip);
      HandDown<kVectors>(cluster.cells());
      AddCells(tile_, cluster, strip);
    });
  }

 private:
  // This many vectors each of maxima, gradients and values fill the registers.
  static constexpr int kHalfStrip = 4;

  template <int kVectors>
  [[gnu::noinline]] void AddToRuns(Channels<kVectors> strip) const {
    constexpr int kPart = Min(kVectors, kHalfStrip);
    const Vec<I>* const ranks = ranks_.data();
    Vec<R>* const sums = sums_.data();
    patch_.ForEachBin(
        strip, [&](FlatBin<int32_t> bin, const FlatBin<int32_t>& later) DETOPS_INLINED {
          grad_.Prefetch(later.row, strip);
          if (bin.first == bin.last) return;
          for (int part = 0; part < kVectors; part += kPart) {
            const auto best = MaximumOfRuns<I, kPart, kVectors>(ranks + part, bin);
            auto unspent = grad_.Read(bin.row, Channels<kPart>{strip.first + part * kLanes<R>, 0});
            for (const int32_t* run = bin.first; run < bin.last; ++run) {
              const int64_t at = int64_t{*run} * kVectors + part;
              for (int v = 0; v < kPart; ++v) {
                const auto holds = ranks[at + v] == best[v];
                sums[at + v] += Where(holds, unspent[v]);
                unspent[v] = Where(~holds, unspent[v]);
              }
            }
          }
        });
  }

  template <int kVectors>
  void HandDown(int64_t cells) const {
    const Vec<I>* ranks = ranks_.data();
    Vec<R>* sums = sums_.data();
    for (int level = kRunLevels - 1; level > 0; --level) {
      ForEachRun<kVectors>(level, cells, [=](int64_t run, int64_t first, int64_t second) {
        const auto in_second = ranks[second] > ranks[first];
        const Vec<R> sum = sums[run];
        sums[first] += Where(~in_second, sum);
        sums[second] += Where(in_second, sum);
      });
    }
  }

  template <int kVectors>
  void AddCells(Tile<R> tile, Cluster<Side> cluster, Channels<kVectors> strip) const {
    for (int64_t y = cluster.ys.begin; y < cluster.ys.end; ++y) {
      if (!tile.Holds(y)) continue;
      const Vec<R>* sum = &sums_[PatchCell(cluster, y, cluster.xs.begin) * kVectors];
      for (int64_t x = cluster.xs.begin; x < cluster.xs.end; ++x) {
        R* cell = tile.At(y, x, strip.first);
        for (int v = 0; v < kVectors; ++v, cell += kLanes<R>) Store(cell, Load(cell) + *sum++);
      }
    }
  }

  const Tile<R> tile_;
  const Reader<T>& features_;
  const Plane plane_;
  const Reader<T>& grad_;
  const Buffer<Vec<I>> ranks_{kRunVectors};
  const Buffer<Vec<R>> sums_{kRunVectors};
  Patch<T, int32_t> patch_;
};

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolGrad& op, const RoiMaxPoolGrad::Args<T>& args) {
  const MaxPoolBatch batch(op, args);
  const Reader<T> features(args.features), grad(args.grad);
  cpu.ForParts(batch.images, batch.cost_per_image, [&](const Cpu& inner, int64_t image) {
    const Windows windows(batch, image);
    const Walk<Side> walk = windows.Plan();
    const Plane plane = batch.PlaneOf(image);
    const auto add_terms = [&](const Tile<Real<T>>& tile) {
      walk.Run(inner.For(0), 0, [&] { return Router<T>(tile, features, plane, grad); });
    };
    const MapToSum<T> map = {args.features_grad.data + plane.origin, batch.height, batch.width,
                             batch.channels};
    // Two bands would both work out a patch that lies across their border.
    const Cut cut = walk.uses_patches() ? Cut::kChannels : Cut::kRows;
    SumTiles(inner, map, {0, batch.channels}, cut, add_terms);
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiMaxPoolGrad)

}  // namespace detops
