// Sums gradients into a map without atomics. The map is cut into slices of rows and channels. Each
// task owns a slice, looks at all terms in their usual order, and adds those that fall in it. So
// the result's bits depend neither on the cut nor on the number of threads.
#pragma once

#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// One task's sums.
template <typename R>
struct MapSlice {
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

// The channels of one image that are to be summed. `data` is [height, width, stride].
template <typename T>
struct MapToSum {
  T* data;
  int64_t height, width, stride;
  Range channels;
};

// The axis that is cut first, to give each thread a slice.
enum class SliceBy { kRows, kChannels };

// How a map is cut. Every slice looks at every term, so there are only as many as there are
// threads, unless the bound on scratch memory asks for more.
template <typename T>
struct MapSlices {
  // A band of fewer rows would share most bins with its neighbours.
  static constexpr int64_t kLeastRows = 8;
  // A slice's channels are whole cache lines in any type, and a whole ChannelBlock with AVX2.
  static constexpr int64_t kLeastChannels = 64;
  // Scratch is kept to the size of a second-level cache, as far as kMaxBands allow.
  static constexpr int64_t kScratchBytes = 2 << 20, kMaxBands = 16;

  MapSlices(const Cpu& cpu, const MapToSum<T>& target, SliceBy by) : map(target) {
    const int64_t channels = map.channels.size(), threads = cpu.threads();
    const int64_t bands_for_threads =
        by == SliceBy::kChannels ? 1 : Clamp<int64_t>(map.height / kLeastRows, 1, threads);
    slice_channels =
        RoundUp(CeilDiv(channels, CeilDiv(threads, bands_for_threads)), kLeastChannels);
    slices_per_band = CeilDiv(channels, slice_channels);
    // Summing in the map itself saves a copy (max pooling's gradient: 1.4x at batch 8). Threads
    // that keep returning to the same cell's memory would prefetch each other's lines away, though.
    in_place = std::is_same_v<T, Real<T>> && channels % kLanes<Real<T>> == 0 &&
               (slices_per_band == 1 || by == SliceBy::kChannels);
    const int64_t scratch =
        in_place ? 0 : map.height * map.width * Min(slice_channels, channels) * sizeof(Real<T>);
    const int64_t bands =
        Max(Min(CeilDiv(scratch, kScratchBytes), kMaxBands), CeilDiv(threads, slices_per_band));
    band_height = CeilDiv(map.height, bands);
  }

  int64_t count() const { return slices_per_band * CeilDiv(map.height, band_height); }

  Range RowsOf(int64_t slice) const {
    const int64_t top = slice / slices_per_band * band_height;
    return {top, Min(top + band_height, map.height)};
  }
  Range ChannelsOf(int64_t slice) const {
    const int64_t first = map.channels.begin + slice % slices_per_band * slice_channels;
    return {first, Min(first + slice_channels, map.channels.end)};
  }

  MapToSum<T> map;
  int64_t slice_channels, slices_per_band, band_height;
  bool in_place;
};

// The sums of slice `n`, which start at zero. Store() must follow the last term.
template <typename T, typename R = Real<T>>
class SliceSums {
 public:
  SliceSums(const MapSlices<T>& slices, int64_t n) : slices_(slices) {
    const MapToSum<T>& map = slices.map;
    const Range rows = slices.RowsOf(n), channels = slices.ChannelsOf(n);
    const int64_t cells = rows.size() * map.width, room = RoundUp(channels.size(), kLanes<R>);
    target_ = map.data + rows.begin * map.width * map.stride + channels.begin;
    if (slices.in_place) {
      slice_ = {rows, channels, reinterpret_cast<R*>(target_), map.width, map.stride};
    } else {
      slice_ = {rows, channels, scratch_.emplace(cells * room).data(), map.width, room};
    }
    if (slice_.stride == room) {
      std::fill_n(slice_.sums, cells * room, R{0});
    } else {
      for (int64_t cell = 0; cell < cells; ++cell) {
        std::fill_n(slice_.sums + cell * slice_.stride, room, R{0});
      }
    }
  }

  const MapSlice<R>& slice() const { return slice_; }

  void Store() const {
    if (slices_.in_place) return;
    const MapSlice<R> from = slice_;
    const int64_t stride = slices_.map.stride, channels = from.channels.size();
    T* target = target_;
    for (int64_t cell = 0; cell < from.rows.size() * from.width; ++cell, target += stride) {
      for (int64_t c = 0; c < channels; c += kLanes<R>) {
        StoreFirst(target + c, Load(from.sums + cell * from.stride + c), channels - c);
      }
    }
  }

 private:
  const MapSlices<T>& slices_;
  T* target_;
  std::optional<Buffer<R>> scratch_;
  MapSlice<R> slice_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
