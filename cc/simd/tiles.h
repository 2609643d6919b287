// Repeatable sums into a map. Each task owns a tile, a band of rows by a range of channels, and
// visits all terms in their own order, so the bits do not depend on how the map was cut.
#pragma once

#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
struct Tile {
  Range rows, channels;
  R* sums;  // [rows, width, stride], with room for whole vectors
  int64_t width, stride;

  DETOPS_INLINE bool Holds(int64_t y) const { return rows.begin <= y && y < rows.end; }
  DETOPS_INLINE bool Meets(Range other) const {
    return (other.begin < rows.end) & (rows.begin < other.end);
  }
  DETOPS_INLINE R* At(int64_t y, int64_t x, int64_t channel) const {
    return sums + ((y - rows.begin) * width + x) * stride + (channel - channels.begin);
  }
};

// One image, [height, width, stride].
template <typename T>
struct MapToSum {
  T* data;
  int64_t height, width, stride;
};

// Sums in the map itself where its type and its channels allow, and else in scratch.
template <typename T, typename AddTerms>
void SumTile(const MapToSum<T>& map, Range rows, Range channels, bool in_place,
             AddTerms& add_terms) {
  using R = Real<T>;
  const int64_t cells = rows.size() * map.width, room = RoundUp(channels.size(), kLanes<R>);
  T* band = map.data + rows.begin * map.width * map.stride + channels.begin;
  const Buffer<R> scratch(in_place ? 0 : cells * room);
  const Tile<R> tile = {rows, channels, in_place ? reinterpret_cast<R*>(band) : scratch.data(),
                        map.width, in_place ? map.stride : room};
  if (tile.stride == room) {
    std::fill_n(tile.sums, cells * room, R{0});
  } else {
    for (int64_t cell = 0; cell < cells; ++cell)
      std::fill_n(tile.sums + cell * tile.stride, room, R{0});
  }
  add_terms(tile);
  if (in_place) return;
  for (int64_t cell = 0; cell < cells; ++cell) {
    for (int64_t c = 0; c < room; c += kLanes<R>) {
      StoreFirst(band + cell * map.stride + c, Load(&scratch[cell * room + c]),
                 channels.size() - c);
    }
  }
}

// How a map is first shared among threads.
enum class Cut { kRows, kChannels };

// Sets `channels` of `map` to what add_terms(tile) adds to each tile, starting from zero. Every
// tile looks at every term, so there are no more of them than threads or a bound on scratch ask.
template <typename T, typename AddTerms>
void SumTiles(const Cpu& cpu, const MapToSum<T>& map, Range channels, Cut cut, AddTerms add_terms) {
  using R = Real<T>;
  constexpr int64_t kLeastChannels = 64, kScratchBytes = 2 << 20, kMaxBands = 16;

  const int64_t bands_for_threads =
      cut == Cut::kChannels ? 1 : Clamp<int64_t>(map.height / 8, 1, cpu.threads());
  const int64_t share =
      RoundUp(CeilDiv(channels.size(), CeilDiv(cpu.threads(), bands_for_threads)), kLeastChannels);
  const int64_t shares = CeilDiv(channels.size(), share);
  // Threads that keep returning to one cell's memory would prefetch each other's lines away.
  const bool in_place = std::is_same_v<T, R> && channels.size() % kLanes<R> == 0 &&
                        (shares == 1 || cut == Cut::kChannels);
  const int64_t scratch =
      in_place ? 0 : map.height * map.width * Min(share, channels.size()) * sizeof(R);
  const int64_t bands =
      Max(Min(CeilDiv(scratch, kScratchBytes), kMaxBands), CeilDiv(cpu.threads(), shares));
  const int64_t band_height = CeilDiv(map.height, bands);

  cpu.ForEach(shares * CeilDiv(map.height, band_height), [&](int64_t task) {
    const int64_t top = task / shares * band_height, first = channels.begin + task % shares * share;
    SumTile(map, {top, Min(top + band_height, map.height)},
            {first, Min(first + share, channels.end)}, in_place, add_terms);
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
