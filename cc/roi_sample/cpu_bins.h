// The bins that read one plane of one image, with their taps, found once for all channels.
#pragma once

#include "cc/roi/cpu_grids.h"
#include "cc/roi_sample/geometry.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// This many taps can be read from any side, whatever its size.
constexpr int32_t kFewTaps = 4;

template <typename R>
struct TapSide : Side {
  const Tap<R>* taps;

  DETOPS_INLINE Taps<R> list() const { return {taps, taps + size}; }
};

template <typename R>
DETOPS_INLINE Footprint<Taps<R>> FootprintOf(const Visit<TapSide<R>>& visit) {
  return {visit.ys->list(), visit.xs->list()};
}

// Writes a list of taps (samples.h). Whether a sample shares cells with the last cannot be
// predicted, so it decides only where the sample is added.
template <typename R>
class TapList {
 public:
  // Beyond the list's own taps.
  static constexpr int64_t kSpareRoom = 4;

  DETOPS_INLINE explicit TapList(Tap<R>* first) : first_(first), end_(first) {}

  DETOPS_INLINE void Add(const Tap<R>& tap) { *end_++ = tap; }

  DETOPS_INLINE void Merge(const Tap<R>& low, const Tap<R>& high) {
    end_[0] = end_[1] = {};
    end_ += Min(high.cell - top_, 2);  // the sample's cells that are new
    top_ = high.cell;
    end_[-2] = {low.cell, end_[-2].weight + low.weight, end_[-2].slope + low.slope};
    end_[-1] = {high.cell, end_[-1].weight + high.weight, end_[-1].slope + high.slope};
    lightest_ = Min(lightest_, high.weight);
  }

  // Returns the number of taps.
  DETOPS_INLINE int32_t Finish() {
    if (lightest_ == 0) {
      end_ = std::remove_if(first_, end_, [](const Tap<R>& tap) { return tap.weight == 0; });
    }
    return static_cast<int32_t>(end_ - first_);
  }

 private:
  Tap<R>*first_, *end_;
  int32_t top_ = -1;
  R lightest_ = 1;
};

template <typename R>
class PlaneBins {
 public:
  // `planes` is where the image's planes lie.
  template <typename T>
  PlaneBins(const Cpu& cpu, const SampleGeometry<R>& geometry, const std::vector<int64_t>& rois,
            const T* planes, int64_t plane)
      : geometry_(geometry),
        rois_(rois),
        offset_class_(static_cast<int32_t>(plane / geometry.groups())),
        rows_(geometry.RowsOf(plane)),
        cols_(geometry.ColsOf(plane)),
        sides_per_roi_(geometry.offsets ? 2 * rows_.size() * cols_.size()
                                        : rows_.size() + cols_.size()),
        sides_(roi_count() * sides_per_roi_) {
    // Where the bins will touch most of a repacked plane, it is fetched while their taps are found.
    if (geometry.repacked() && 16 * count() > geometry.cells()) {
      memory_ = reinterpret_cast<const char*>(planes + plane * geometry.plane_size());
      lines_per_roi_ = geometry.plane_size() * sizeof(T) / kCacheLine / roi_count();
    }
    std::mutex mutex;
    cpu.ForRanges(roi_count(), 64 * sides_per_roi_, [&](int64_t begin, int64_t end) {
      std::vector<Tap<R>> taps = FindSides({begin, end});
      const std::lock_guard lock(mutex);
      taps_.push_back(std::move(taps));
    });
  }

  // About how many cells the bins read in all.
  double reads() const {
    double taps = 0;
    for (const auto& some : taps_) taps += some.size() - kFewTaps;
    const double mean = taps / Max<int64_t>(roi_count() * sides_per_roi_, 1);
    return count() * mean * mean;
  }

  Grids<TapSide<R>> grids() const {
    if (geometry_.offsets) return {sides_.data(), count(), 1, 1, geometry_.height, geometry_.width};
    return {sides_.data(), roi_count(),      rows_.size(),
            cols_.size(),  geometry_.height, geometry_.width};
  }

 private:
  int64_t roi_count() const { return static_cast<int64_t>(rois_.size()); }
  int64_t count() const { return roi_count() * rows_.size() * cols_.size(); }
  Bin BinAt(int64_t roi, int64_t row, int64_t col) const {
    return {roi, static_cast<int32_t>(rows_.begin + row), static_cast<int32_t>(cols_.begin + col),
            offset_class_};
  }

  DETOPS_INLINE void FetchShareOfPlane(int64_t n) const {
    for (int64_t line = n * lines_per_roi_; line < (n + 1) * lines_per_roi_; ++line) {
      __builtin_prefetch(memory_ + line * kCacheLine, 0, 2);
    }
  }

  // With offsets, each bin has its own two sides. Without, a row of bins shares one and so does a
  // column. Returns the taps that the sides point to.
  std::vector<Tap<R>> FindSides(Range range) const {
    const SampleGeometry<R> geometry = geometry_;
    const int64_t room = geometry.max_taps() + TapList<R>::kSpareRoom;
    std::vector<Tap<R>> taps(4 * range.size() * sides_per_roi_ + room);
    int64_t used = 0;
    TapSide<R>*const first = &sides_[range.begin * sides_per_roi_], *side = first;
    const auto find = [&](const Bin& bin, Axis axis) DETOPS_INLINED {
      if (used + room > static_cast<int64_t>(taps.size())) taps.resize(2 * taps.size());
      TapList<R> list(&taps[used]);
      geometry.TapsOf(bin, axis, list);
      used += side->size = list.Finish();
      side++->index = axis == kY ? geometry.Index({bin.roi, bin.row, 0, bin.offset_class})
                                 : int64_t{bin.col} * geometry.classes;
    };
    for (int64_t n = range.begin; n < range.end; ++n) {
      FetchShareOfPlane(n);
      if (geometry.offsets) {
        for (int64_t row = 0; row < rows_.size(); ++row) {
          for (int64_t col = 0; col < cols_.size(); ++col) {
            find(BinAt(rois_[n], row, col), kY);
            find(BinAt(rois_[n], row, col), kX);
          }
        }
      } else {
        for (int64_t row = 0; row < rows_.size(); ++row) find(BinAt(rois_[n], row, 0), kY);
        for (int64_t col = 0; col < cols_.size(); ++col) find(BinAt(rois_[n], 0, col), kX);
      }
    }
    taps.resize(used + kFewTaps);
    const Tap<R>* tap = taps.data();
    for (TapSide<R>* own = first; own < side; tap += own++->size) {
      own->taps = tap;
      own->begin = own->size > 0 ? tap->cell : 0;
      own->end = own->size > 0 ? tap[own->size - 1].cell + 1 : 0;
    }
    return taps;
  }

  const SampleGeometry<R>& geometry_;
  const std::vector<int64_t>& rois_;
  const int32_t offset_class_;
  const Range rows_, cols_;
  const int64_t sides_per_roi_;
  const Buffer<TapSide<R>> sides_;
  std::vector<std::vector<Tap<R>>> taps_;
  const char* memory_ = nullptr;
  int64_t lines_per_roi_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
