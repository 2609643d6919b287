#include "cc/roi_max_pool/op.h"

#include "cc/roi/cpu_order.h"
#include "cc/roi_max_pool/geometry.h"
#include "cc/simd/tiles.h"

namespace detops {
namespace {

struct Window {
  Plane plane;
  Range ys, xs;

  bool empty() const { return ys.size() <= 0 || xs.size() <= 0; }
};

struct Bin {
  int64_t roi;
  int32_t row, col;
};

// The edges of every bin, found once for all channels.
class Windows : public MaxPoolGeometry {
 public:
  template <typename Args>
  Windows(const RoiMaxPoolAttrs& op, const Args& args)
      : MaxPoolGeometry(op, args),
        batch(args.features.shape[0]),
        rois_of(batch, rois.count(), [&](int64_t roi) { return rois.Image(roi); }),
        edges_(rois.count() * (rows + cols)) {
    rois.Check();
    for (int64_t roi = 0; roi < rois.count(); ++roi) {
      Range* edges = &edges_[roi * (rows + cols)];
      if (rois.Image(roi) < 0) continue;
      for (int64_t i = 0; i < rows; ++i) edges[i] = Cells(roi, kY, i);
      for (int64_t j = 0; j < cols; ++j) edges[rows + j] = Cells(roi, kX, j);
    }
  }

  // The bins of the image's ROIs, in the best order for the cache.
  std::vector<Bin> Reading(int64_t image) const {
    std::vector<Bin> bins;
    bins.reserve(rois_of[image].size() * rows * cols);
    for (int64_t roi : rois_of[image]) {
      for (int32_t row = 0; row < rows; ++row) {
        for (int32_t col = 0; col < cols; ++col) bins.push_back({roi, row, col});
      }
    }
    SortByPlace(bins, static_cast<int64_t>(bins.size()), height, width, channels,
                [&](const Bin& bin) {
                  const Window window = WindowOf(image, bin);
                  return Cell{window.ys.begin, window.xs.begin};
                });
    return bins;
  }

  DETOPS_INLINE Window WindowOf(int64_t image, const Bin& bin) const {
    const Range* edges = &edges_[bin.roi * (rows + cols)];
    return {PlaneOf(image), edges[bin.row], edges[rows + bin.col]};
  }

  // Where the bin's channels lie in the pooled tensor.
  DETOPS_INLINE int64_t RowOf(const Bin& bin) const {
    return ((bin.roi * rows + bin.row) * cols + bin.col) * channels;
  }

  int64_t cost_per_image() const {
    return (height * width + 8 * CeilDiv(bins(), Max<int64_t>(batch, 1))) * channels;
  }

  const int64_t batch;
  const ItemsByImage rois_of;

 private:
  std::vector<Range> edges_;
};

template <typename R>
struct Maxima {
  Vec<R> values;
  Vec<IntLike<R>> cells;  // y * width + x
};

// For one vector of channels.
template <typename T, typename R = Real<T>>
[[gnu::noinline]] Maxima<R> Argmax(const Reader<T>& features, const Window& window,
                                   int64_t channel) {
  const auto cell_at = [&](int64_t y, int64_t x) {
    return Broadcast(static_cast<IntLike<R>>(y * window.plane.width + x));
  };
  Maxima<R> best = {Broadcast<R>(-INFINITY), cell_at(window.ys.begin, window.xs.begin)};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const Vec<R> values = features.Vector(window.plane.At(y, x) + channel);
      const auto beats = Beats(values, best.values);
      best = {beats ? values : best.values, beats ? cell_at(y, x) : best.cells};
    }
  }
  return best;
}

// The CPU's max instruction drops NaN, so this only notices one. It returns false then, and for a
// window so near the tensor's end that whole vectors would overrun it.
template <typename T, int kVectors, typename R = Real<T>>
DETOPS_INLINE bool QuickMaximum(const Reader<T>& features, const Window& window,
                                Channels<kVectors> channels, Strip<R, kVectors>& best) {
  for (int v = 0; v < kVectors; ++v) best[v] = Broadcast<R>(-INFINITY);
  if (!features.IsDirect(window.plane.At(window.ys.end - 1, window.xs.end - 1) + channels.first))
    return false;
  Vec<IntLike<R>> spoiled{};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const StripAt<T> cell = features.Direct(window.plane.At(y, x), channels);
      for (int v = 0; v < kVectors; v += 2) {
        const int other = Min(v + 1, kVectors - 1);
        spoiled |= EitherIsNan(cell[v], cell[other]);
        best[v] = Max(cell[v], best[v]);
        if (other > v) best[other] = Max(cell[other], best[other]);
      }
    }
  }
  return __builtin_expect(!Any(spoiled), 1);
}

template <typename T, int kVectors, typename R = Real<T>>
DETOPS_INLINE Strip<R, kVectors> Maximum(const Reader<T>& features, const Window& window,
                                         Channels<kVectors> channels) {
  Strip<R, kVectors> best;
  if (QuickMaximum(features, window, channels, best)) return best;
  for (int v = 0; v < kVectors; ++v) {
    best[v] = Argmax(features, window, channels.first + v * kLanes<R>).values;
  }
  return best;
}

// Zeroes the empty bins, and writes pool(window, channels) for each strip of the others.
template <int kMostVectors, typename T, typename Pool>
void PoolBins(const Cpu& cpu, const Windows& windows, const Out<T, 5>& pooled, Pool pool) {
  const int64_t channels = windows.channels, roi_size = windows.rows * windows.cols * channels;
  for (int64_t roi : windows.rois_of[-1]) std::fill_n(&pooled[roi * roi_size], roi_size, T{});
  cpu.ForParts(windows.batch, windows.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const std::vector<Bin> bins = windows.Reading(image);
    inner.ForRanges(static_cast<int64_t>(bins.size()), 8 * RoundUp(channels, 8),
                    [&](int64_t begin, int64_t end) {
                      const Writer<T> writer(pooled, channels);
                      for (int64_t n = begin; n < end; ++n) {
                        const Window window = windows.WindowOf(image, bins[n]);
                        const int64_t row = windows.RowOf(bins[n]);
                        if (window.empty()) {
                          std::fill_n(&pooled[row], channels, T{});
                          continue;
                        }
                        ForEachStrip<Real<T>, kMostVectors>(
                            {0, channels}, [&](auto strip) __attribute__((always_inline)) {
                              writer.Write(row, strip, pool(window, strip));
                            });
                      }
                    });
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPool& op, const RoiMaxPool::Args<T>& args) {
  const Reader<T> features(args.features);
  PoolBins<kMaxStripVectors>(
      cpu, Windows(op, args), args.pooled,
      [&](const Window& window, auto channels)
          __attribute__((always_inline)) { return Maximum(features, window, channels); });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolSelect& op, const RoiMaxPoolSelect::Args<T>& args) {
  using R = Real<T>;
  const Reader<T> features(args.features);
  PoolBins<1>(cpu, Windows(op, args), args.pooled, [&](const Window& window, Channels<1> channels) {
    const auto cells = Argmax(features, window, channels.first).cells;
    Strip<R, 1> chosen{};
    for (int lane = 0; lane < Min<int64_t>(channels.count, kLanes<R>); ++lane) {
      chosen[0][lane] = Widen(args.values[window.plane.At(0, cells[lane]) + channels.first + lane]);
    }
    return chosen;
  });
}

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

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolGrad& op, const RoiMaxPoolGrad::Args<T>& args) {
  using R = Real<T>;
  const Windows windows(op, args);
  const Reader<T> features(args.features), grad(args.grad);
  cpu.ForParts(windows.batch, windows.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const std::vector<Bin> bins = windows.Reading(image);
    const MapToSum<T> map = {args.features_grad.data + windows.PlaneOf(image).origin,
                             windows.height, windows.width, windows.channels};
    SumTiles(inner, map, {0, windows.channels}, [&](const Tile<R>& tile) {
      for (size_t n = 0; n < bins.size(); ++n) {
        const Window window = windows.WindowOf(image, bins[n]);
        if (!tile.Meets(window.ys) || window.empty()) continue;
        const int64_t row = windows.RowOf(bins[n]);
        const int64_t next_row = windows.RowOf(bins[Min(n + 2, bins.size() - 1)]);
        // Four vectors each of maxima, gradients and values fill the registers.
        ForEachStrip<R, 4>(tile.channels, [&](auto strip) __attribute__((always_inline)) {
          grad.Prefetch(next_row, strip.range());
          AddAtMaxima(tile, features, window, strip, grad, row);
        });
      }
    });
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiMaxPool)
DETOPS_KERNEL(RoiMaxPoolGrad)
DETOPS_KERNEL(RoiMaxPoolSelect)

}  // namespace detops
