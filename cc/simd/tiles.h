// Repeatable sums into a map. Each task owns a tile, a band of rows by a strip of channels, and
// visits all terms in their own order, so the bits do not depend on how the map was cut.
#pragma once

#include "cc/simd/strip.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R, int kVectors>
struct Tile {
  Range rows;
  Channels<kVectors> channels;
  int64_t width;
  Strip<R, kVectors>* sums;  // [rows, width]: compact, so that it stays in cache

  DETOPS_INLINE bool Holds(int64_t y) const { return rows.begin <= y && y < rows.end; }
  DETOPS_INLINE bool Meets(Range other) const {
    return other.begin < rows.end && rows.begin < other.end;
  }
  DETOPS_INLINE Strip<R, kVectors>* Row(int64_t y) const { return sums + (y - rows.begin) * width; }
};

// One image, [height, width, stride].
template <typename T>
struct MapToSum {
  T* data;
  int64_t height, width, stride;
};

// Sets `channels` of `map` to what add_terms(tile) adds to each tile, starting from zero.
template <int kMostVectors, typename T, typename AddTerms>
void SumTiles(const Cpu& cpu, const MapToSum<T>& map, Range channels, AddTerms add_terms) {
  using R = Real<T>;
  // Every band looks at every term, so there are few of them even if they outgrow the cache.
  constexpr int64_t kTileBytes = 512 << 10, kMaxBands = 16;
  const int64_t strip_width = Min<int64_t>(kMostVectors * kLanes<R>, channels.size());
  const int64_t strips = CeilDiv(channels.size(), strip_width);
  const int64_t bytes = map.height * map.width * RoundUp(strip_width, kLanes<R>) * sizeof(R);
  const int64_t bands =
      Max(Min(CeilDiv(bytes, kTileBytes), kMaxBands), CeilDiv(cpu.threads(), strips));
  const int64_t band_height = CeilDiv(map.height, bands);

  cpu.ForEach(strips * CeilDiv(map.height, band_height), [&](int64_t task) {
    const int64_t top = task / strips * band_height;
    const Range rows = {top, Min(top + band_height, map.height)};
    const int64_t first = channels.begin + task % strips * strip_width;
    ForEachStrip<R, kMostVectors>({first, Min(first + strip_width, channels.end)}, [&](auto strip) {
      const int64_t cells = rows.size() * map.width;
      const Buffer<Strip<R, strip.kVectors>> sums(cells);
      std::memset(sums.data(), 0, cells * sizeof sums[0]);
      add_terms(Tile<R, strip.kVectors>{rows, strip, map.width, sums.data()});
      T* band = map.data + top * map.width * map.stride;
      for (int64_t cell = 0; cell < cells; ++cell)
        Write(band + cell * map.stride, strip, sums[cell]);
    });
  });
}

// The numbers of the items (ROIs, pixels) of each image, in order.
class ItemsByImage {
 public:
  // image_of(item) is -1 for an item that belongs to none.
  template <typename ImageOf>
  ItemsByImage(int64_t batch, int64_t count, ImageOf image_of) : items_(batch + 1) {
    for (int64_t item = 0; item < count; ++item) items_[image_of(item) + 1].push_back(item);
  }

  const std::vector<int64_t>& operator[](int64_t image) const { return items_[image + 1]; }

 private:
  std::vector<std::vector<int64_t>> items_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
