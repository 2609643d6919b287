// The bins that read one plane of one image, with their taps, found once for all channels.
#pragma once

#include "cc/roi_sample/cpu_deformable.h"

namespace detops {
inline namespace DETOPS_BACKEND {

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

  // Numbers the ROIs' sides, and calls find(bin, axis) for each. With offsets, each bin has its own
  // two. Without, a row of bins shares one and so does a column.
  template <typename Find>
  DETOPS_INLINE void ForEachSide(const SampleGeometry<R>& geometry, Range range, Find find) const {
    TapSide<R>* side = &sides_[range.begin * sides_per_roi_];
    const auto add = [&](const Bin& bin, Axis axis) DETOPS_INLINED {
      find(bin, axis);
      side++->index = axis == kY ? geometry.Index({bin.roi, bin.row, 0, bin.offset_class})
                                 : int64_t{bin.col} * geometry.classes;
    };
    for (int64_t n = range.begin; n < range.end; ++n) {
      FetchShareOfPlane(n);
      if (geometry.offsets) {
        for (int64_t row = 0; row < rows_.size(); ++row) {
          for (int64_t col = 0; col < cols_.size(); ++col) {
            add(BinAt(rois_[n], row, col), kY);
            add(BinAt(rois_[n], row, col), kX);
          }
        }
      } else {
        for (int64_t row = 0; row < rows_.size(); ++row) add(BinAt(rois_[n], row, 0), kY);
        for (int64_t col = 0; col < cols_.size(); ++col) add(BinAt(rois_[n], 0, col), kX);
      }
    }
  }

  // Returns the taps that the sides point to.
  std::vector<Tap<R>> FindSides(Range range) const {
    const SampleGeometry<R> geometry = geometry_;
    const int64_t room = geometry.max_taps() + TapList<R>::kSpareRoom;
    TapStore<R> store(&sides_[range.begin * sides_per_roi_],
                      kFewTaps * range.size() * sides_per_roi_ + room);
    if constexpr (std::is_same_v<R, float>) {
      if (DeformableSides::Suits(geometry)) {
        DeformableSides sides(geometry, store);
        ForEachSide(geometry, range,
                    [&](const Bin& bin, Axis axis) DETOPS_INLINED { sides.Add(bin, axis); });
        sides.Flush();
        return store.Finish();
      }
    }
    ForEachSide(geometry, range, [&](const Bin& bin, Axis axis) DETOPS_INLINED {
      TapList<R> list(store.Room(room));
      geometry.TapsOf(bin, axis, list);
      store.EndSide(list.Finish());
    });
    return store.Finish();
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
