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
    SortByPlace(bins, height, width, channels, [&](const Bin& bin) {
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

// The CPU's max instruction drops NaN. A running sum notices one at less cost than a comparison,
// and then, or after infinities of both signs, the exact way is taken.
template <typename T, int kVectors>
DETOPS_INLINE Strip<Real<T>, kVectors> Maximum(const Reader<T>& features, const Window& window,
                                               Channels<kVectors> channels) {
  using R = Real<T>;
  Strip<R, kVectors> best;
  for (int v = 0; v < kVectors; ++v) best[v] = Broadcast<R>(-INFINITY);
  Vec<R> sums[4] = {};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const auto values = features.Read(window.plane.At(y, x), channels);
      for (int v = 0; v < kVectors; ++v) {
        best[v] = Max(values[v], best[v]);
        sums[v % 4] += values[v];
      }
    }
  }
  const Vec<R> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  if (__builtin_expect(Any(sum != sum), 0)) {
    for (int v = 0; v < kVectors; ++v) {
      best[v] = Argmax(features, window, channels.first + v * kLanes<R>).values;
    }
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

// Adds `grad` to the first cell that holds each maximum. A second walk over the window costs less
// than remembering places and then adding a lane at a time.
template <typename T, typename R, int kVectors>
DETOPS_INLINE void AddAtMaxima(Tile<R> tile, const Reader<T>& features, const Window& window,
                               Channels<kVectors> channels, Strip<R, kVectors> grad) {
  const Strip<R, kVectors> best = Maximum(features, window, channels);
  for (int64_t y = window.ys.begin; y < Min(window.ys.end, tile.rows.end); ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const auto values = features.Read(window.plane.At(y, x), channels);
      Strip<R, kVectors> terms;
      for (int v = 0; v < kVectors; ++v) {
        const auto holds = (values[v] == best[v]) | (values[v] != values[v]);
        terms[v] = Where(holds, grad[v]);
        grad[v] = Where(~holds, grad[v]);
      }
      if (y < tile.rows.begin) continue;
      R* sum = tile.At(y, x, channels.first);
      for (int v = 0; v < kVectors; ++v, sum += kLanes<R>) Store(sum, Load(sum) + terms[v]);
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
          grad.Prefetch(next_row, {strip.first, strip.first + strip.count});
          AddAtMaxima(tile, features, window, strip, grad.Read(row, strip));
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
