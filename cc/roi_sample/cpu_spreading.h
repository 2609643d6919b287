// Adds the gradients of one plane's bins to a tile.
#pragma once

#include "cc/roi/cpu_tour.h"
#include "cc/roi_sample/cpu_bins.h"
#include "cc/taps/cpu.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T, typename R = Real<T>>
class Spreader {
 public:
  Spreader(const Tour<TapSide<R>>& tour, const Tile<R>& tile, const Reader<T>& grad, int64_t depth)
      : tile_(tile), grad_(grad), depth_(depth), by_place_(IsWide(depth)), visits_(tour.size()) {
    for (int64_t n = 0; n < tour.size(); ++n) {
      visits_[count_] = tour[n];
      count_ += tile.Meets({tour[n].ys->begin, tour[n].ys->end});
    }
  }

  void AddAll() const {
    for (int64_t n = 0; n < count_;) {
      if (const int sharing = by_place_ ? SharingSquare(n) : 0; sharing > 1) {
        AddToSquare(n, sharing);
        n += sharing;
      } else {
        Spread(tile_, FootprintOf(visits_[n]), grad_, RowOf(n), RowOf(n + kAhead));
        ++n;
      }
    }
  }

 private:
  static constexpr int kAhead = 8;

  DETOPS_INLINE int64_t RowOf(int64_t n) const {
    return visits_[Min(n, count_ - 1)].index() * depth_;
  }

  // How many bins from `first` on read one square of 2 x 2 cells in the tile, and nothing else.
  // That is the lot of bilinear pooling's bins, and of those of any small ROI.
  DETOPS_INLINE int SharingSquare(int64_t first) const {
    const int32_t y = visits_[first].ys->begin, x = visits_[first].xs->begin;
    if (!tile_.Holds(y) || !tile_.Holds(y + 1)) return 0;
    const auto is_pair = [](const Side* side, int32_t cell) {
      return side->begin == cell && side->end == cell + 2;
    };
    int count = 0;
    for (int64_t n = first; n < Min(first + kAhead, count_); ++n, ++count) {
      if (!is_pair(visits_[n].ys, y) || !is_pair(visits_[n].xs, x)) break;
    }
    return count;
  }

  // The sums stay in registers, and get the same bits as from one bin after another.
  void AddToSquare(int64_t first, int count) const {
    struct {
      int64_t row, later_row;
      R weights[4];
    } bins[kAhead];
    for (int n = 0; n < count; ++n) {
      const Tap<R>*ys = visits_[first + n].ys->taps, *xs = visits_[first + n].xs->taps;
      bins[n].row = RowOf(first + n);
      bins[n].later_row = RowOf(first + n + kAhead);
      for (int cell = 0; cell < 4; ++cell)
        bins[n].weights[cell] = ys[cell / 2].weight * xs[cell % 2].weight;
    }
    const int32_t y = visits_[first].ys->begin, x = visits_[first].xs->begin;
    const Tile<R> tile = tile_;  // A copy, which the stores below cannot alias.
    ForEachStrip<T, 2>(tile.channels, [&](auto strip) DETOPS_INLINED {
      constexpr int kVectors = strip.kVectors;
      const auto place = [&](int at) {
        const int cell = at / kVectors;
        return tile.At(y + cell / 2, x + cell % 2, strip.first + at % kVectors * kLanes<R>);
      };
      Strip<R, 4 * kVectors> sums;
      for (int at = 0; at < 4 * kVectors; ++at) sums[at] = Load(place(at));
      for (int n = 0; n < count; ++n) {
        grad_.Prefetch(bins[n].later_row, strip);
        const auto terms = grad_.Read(bins[n].row, strip);
        for (int at = 0; at < 4 * kVectors; ++at) {
          sums[at] =
              MulAdd(Broadcast(bins[n].weights[at / kVectors]), terms[at % kVectors], sums[at]);
        }
      }
      for (int at = 0; at < 4 * kVectors; ++at) Store(place(at), sums[at]);
    });
  }

  const Tile<R> tile_;
  const Reader<T>& grad_;
  const int64_t depth_;
  const bool by_place_;
  const Buffer<Visit<TapSide<R>>> visits_;  // those that meet the tile
  int64_t count_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
