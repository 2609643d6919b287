// A bin's window is the rectangle of cells that it covers. This lists the windows of an image, and
// finds a window's maxima by reading the map itself.
#pragma once

#include "cc/common/roi_schedule/bins.h"
#include "cc/ops/roi_max_pool/geometry.h"
#include "cc/simd/rows.h"

namespace detops {
inline namespace DETOPS_BACKEND {

inline RoisByImage CheckedRois(const MaxPoolGeometry& geometry, const Dims<4>& map) {
  return {geometry.rois, map, geometry.rows * geometry.cols, geometry.channels};
}

// The edges of one image's bins, found once for all channels.
class ImageWindows {
 public:
  ImageWindows(const MaxPoolGeometry& geometry, Span<int64_t> rois)
      : geometry_(geometry), roi_count_(rois.size()) {
    spans_.reserve(roi_count_ * (geometry.rows + geometry.cols));
    for (int64_t roi : rois) {
      const double rows_read = AddSpans(roi, kY, geometry.rows);
      reads_ += rows_read * AddSpans(roi, kX, geometry.cols);
    }
  }

  MapBins<AxisSpan> bins() const {
    return {spans_.data(),    roi_count_,      geometry_.rows, geometry_.cols,
            geometry_.height, geometry_.width, reads_};
  }

 private:
  // Returns their total size.
  double AddSpans(int64_t roi, Axis axis, int64_t bins) {
    double total = 0;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Range cells = geometry_.Cells(roi, axis, bin);
      const auto begin = static_cast<int32_t>(cells.begin), end = static_cast<int32_t>(cells.end);
      spans_.push_back(
          {begin, end, end - begin, axis == kY ? (roi * bins + bin) * geometry_.cols : bin});
      total += end - begin;
    }
    return total;
  }

  const MaxPoolGeometry& geometry_;
  const int64_t roi_count_;
  std::vector<AxisSpan> spans_;
  double reads_ = 0;
};

struct Window {
  Window(Plane map, const BinRef<AxisSpan>& bin)
      : plane(map), ys{bin.ys->begin, bin.ys->end}, xs{bin.xs->begin, bin.xs->end} {}

  Plane plane;
  Range ys, xs;
};

template <typename R>
struct Maxima {
  Vec<R> values;
  Vec<IntLike<R>> cells;  // y * width + x
};

// The plain algorithm, for one vector of channels.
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

// Sets `best` with the CPU's max instruction, which drops NaN. So it returns false, for the caller
// to use Argmax(), if it meets a NaN, or if whole vectors would run past the tensor's end.
template <typename T, int kVectors, typename R = Real<T>>
DETOPS_INLINE bool TryFastMaximum(const Reader<T>& features, const Window& window,
                                  ChannelBlock<kVectors> block, VecArray<R, kVectors>& best) {
  for (int v = 0; v < kVectors; ++v) best[v] = Broadcast<R>(-INFINITY);
  if (!features.IsDirect(window.plane.At(window.ys.end - 1, window.xs.end - 1) + block.first)) {
    return false;
  }
  Vec<IntLike<R>> has_nan{};
  for (int64_t y = window.ys.begin; y < window.ys.end; ++y) {
    for (int64_t x = window.xs.begin; x < window.xs.end; ++x) {
      const VecArrayInMemory<T> cell = features.Direct(window.plane.At(y, x), block);
      for (int v = 0; v < kVectors; v += 2) {
        const int other = Min(v + 1, kVectors - 1);
        has_nan |= EitherIsNan(cell[v], cell[other]);
        best[v] = Max(cell[v], best[v]);
        if (other > v) best[other] = Max(cell[other], best[other]);
      }
    }
  }
  return __builtin_expect(!Any(has_nan), 1);
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
