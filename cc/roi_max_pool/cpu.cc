#include "cc/roi_max_pool/op.h"

#include "cc/roi_max_pool/geometry.h"
#include "cc/simd/tiles.h"

namespace detops {
namespace {

// With the places beside the values, four vectors of each fill the registers.
constexpr int kArgmaxVectors = 4;

struct Window {
  Plane plane;
  Range ys, xs;

  bool empty() const { return ys.size() <= 0 || xs.size() <= 0; }
};

// The edges of every bin, found once for all channels.
class Windows : public MaxPoolGeometry {
 public:
  template <typename Args>
  Windows(const RoiMaxPoolAttrs& op, const Args& args)
      : MaxPoolGeometry(op, args), edges_(rois.count() * (rows + cols)) {
    rois.Check();
    for (int64_t roi = 0; roi < rois.count(); ++roi) {
      Range* edges = &edges_[roi * (rows + cols)];
      if (rois.Image(roi) < 0) continue;
      for (int64_t i = 0; i < rows; ++i) edges[i] = Cells(roi, kY, i);
      for (int64_t j = 0; j < cols; ++j) edges[rows + j] = Cells(roi, kX, j);
    }
  }

  // visit(offset of the bin in the pooled tensor, window)
  template <typename Visit>
  DETOPS_INLINE void ForEachBin(int64_t roi, Visit visit) const {
    const Plane plane = PlaneOf(rois.Image(roi));
    const Range* edges = &edges_[roi * (rows + cols)];
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) {
        visit(((roi * rows + i) * cols + j) * channels, Window{plane, edges[i], edges[rows + j]});
      }
    }
  }

  int64_t cost_per_roi() const { return 8 * rows * cols * channels; }

 private:
  std::vector<Range> edges_;
};

template <typename R, int kVectors>
struct Maxima {
  Strip<R, kVectors> values;
  Strip<IntLike<R>, kVectors> cells;  // y * width + x
};

template <typename T, int kVectors>
DETOPS_INLINE Maxima<Real<T>, kVectors> Argmax(const Reader<T>& features, const Window& window,
                                               Channels<kVectors> channels) {
  using R = Real<T>;
  const auto cell_at = [&](int64_t y, int64_t x) {
    return static_cast<IntLike<R>>(y * window.plane.width + x);
  };
  Maxima<R, kVectors> best;
  for (int v = 0; v < kVectors; ++v) {
    best.values[v] = Broadcast<R>(-INFINITY);
    best.cells[v] = Broadcast(cell_at(window.ys.begin, window.xs.begin));
  }
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const auto values = features.Read(window.plane.At(y, x), channels);
      const auto cell = Broadcast(cell_at(y, x));
      for (int v = 0; v < kVectors; ++v) {
        const auto beats = Beats(values[v], best.values[v]);
        best.values[v] = beats ? values[v] : best.values[v];
        best.cells[v] = beats ? cell : best.cells[v];
      }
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
      const Channels<1> vector = {channels.first + v * kLanes<R>, kLanes<R>};
      best[v] = Argmax(features, window, vector).values[0];
    }
  }
  return best;
}

// Zeroes the empty bins, and has pool(row, window) write the others.
template <typename T, typename Pool>
void PoolBins(const Cpu& cpu, const Windows& windows, T* pooled, Pool pool) {
  cpu.ForRanges(windows.rois.count(), windows.cost_per_roi(), [&](int64_t begin, int64_t end) {
    for (int64_t roi = begin; roi < end; ++roi) {
      windows.ForEachBin(roi, [&](int64_t bin, const Window& window) {
        if (window.empty()) {
          std::fill_n(pooled + bin, windows.channels, T{});
        } else {
          pool(pooled + bin, window);
        }
      });
    }
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPool& op, const RoiMaxPool::Args<T>& args) {
  const Windows windows(op, args);
  const Reader<T> features(args.features);
  PoolBins(cpu, windows, args.pooled.data, [&](T* row, const Window& window) {
    ForEachStrip<Real<T>>({0, windows.channels}, [&](auto channels) {
      Write(row, channels, Maximum(features, window, channels));
    });
  });
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolSelect& op, const RoiMaxPoolSelect::Args<T>& args) {
  constexpr int kWidth = kLanes<Real<T>>;
  const Windows windows(op, args);
  const Reader<T> features(args.features);
  PoolBins(cpu, windows, args.pooled.data, [&](T* row, const Window& window) {
    ForEachStrip<Real<T>, 1>({0, windows.channels}, [&](Channels<1> channels) {
      const auto cells = Argmax(features, window, channels).cells[0];
      for (int lane = 0; lane < Min<int64_t>(channels.count, kWidth); ++lane) {
        const int64_t channel = channels.first + lane;
        row[channel] = args.values[window.plane.At(0, cells[lane]) + channel];
      }
    });
  });
}

// Adds one bin's gradient to the tile, in the channels whose maximum lies there.
template <typename R, int kVectors>
DETOPS_INLINE void AddAtMaxima(const Tile<R, kVectors>& tile,
                               const Strip<IntLike<R>, kVectors>& cells,
                               const Strip<R, kVectors>& grad) {
  using Index = IntLike<R>;
  constexpr int kWidth = kVectors * kLanes<R>;
  const auto first = static_cast<Index>(tile.rows.begin * tile.width);
  const auto count = static_cast<Index>(tile.rows.size() * tile.width);
  Index places[kWidth];
  R terms[kWidth];
  for (int v = 0; v < kVectors; ++v) {
    // A maximum in another band adds 0 to this one's first cell, which spares a branch.
    const Vec<Index> place = cells[v] - first;
    const auto inside = place >= 0 && place < count;
    Store(places + v * kLanes<R>, inside ? place : Vec<Index>{});
    Store(terms + v * kLanes<R>, inside ? grad[v] : Vec<R>{});
  }
  R* sums = reinterpret_cast<R*>(tile.sums);
  for (int c = 0; c < kWidth; ++c) sums[int64_t{places[c]} * kWidth + c] += terms[c];
}

template <typename T>
void Run(const Cpu& cpu, const RoiMaxPoolGrad& op, const RoiMaxPoolGrad::Args<T>& args) {
  const Windows windows(op, args);
  const Reader<T> features(args.features), grad(args.grad);
  const int64_t batch = args.features.shape[0], channels = windows.channels;
  const ItemsByImage rois(batch, windows.rois.count(),
                          [&](int64_t roi) { return windows.rois.Image(roi); });

  const int64_t cost = (args.features.size() + 8 * args.grad.size()) / batch;
  cpu.ForParts(batch, cost, [&](const Cpu& inner, int64_t image) {
    const MapToSum<T> map = {args.features_grad.data + windows.PlaneOf(image).origin,
                             windows.height, windows.width, channels};
    SumTiles<kArgmaxVectors>(inner, map, {0, channels}, [&](const auto tile) {
      for (int64_t roi : rois[image]) {
        windows.ForEachBin(roi, [&](int64_t bin, const Window& window) {
          if (!tile.Meets(window.ys) || window.empty()) return;
          grad.Prefetch(bin + 4 * channels, tile.channels);
          const auto cells = Argmax(features, window, tile.channels).cells;
          AddAtMaxima(tile, cells, grad.Read(bin, tile.channels));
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
