// The windows of max pooling's bins on the CPU, and their maxima, read from the map itself.
#pragma once

#include "cc/roi/cpu_patch.h"
#include "cc/roi_max_pool/geometry.h"
#include "cc/simd/tiles.h"

namespace detops {
inline namespace DETOPS_BACKEND {

struct Window {
  Window(Plane map, const Visit<Side>& visit)
      : plane(map), ys{visit.ys->begin, visit.ys->end}, xs{visit.xs->begin, visit.xs->end} {}

  Plane plane;
  Range ys, xs;
};

// The geometry, with its ROIs checked and listed by image.
struct MaxPoolBatch : MaxPoolGeometry {
  template <typename Args>
  MaxPoolBatch(const RoiMaxPoolAttrs& op, const Args& args)
      : MaxPoolGeometry(op, args),
        images(args.features.shape[0]),
        rois_of(images, rois.count(), [&](int64_t roi) { return rois.Image(roi); }) {
    rois.Check();
  }

  int64_t cost_per_bin() const { return 8 * RoundUp(channels, 8); }
  int64_t cost_per_image() const {
    return height * width * channels + CeilDiv(bins(), Max<int64_t>(images, 1)) * cost_per_bin();
  }

  const int64_t images;
  const ItemsByImage rois_of;
};

// The edges of one image's bins, found once for all channels.
class Windows {
 public:
  Windows(const MaxPoolBatch& batch, int64_t image) : batch_(batch), rois_(batch.rois_of[image]) {
    sides_.reserve(rois_.size() * (batch.rows + batch.cols));
    double reads = 0;
    for (int64_t roi : rois_) {
      const double rows = AddSides(roi, kY, batch.rows);
      reads += rows * AddSides(roi, kX, batch.cols);
    }
    patches_ = wide() && IsCrowded(reads, batch.height * batch.width);
  }

  bool suit_patches() const { return patches_; }

  Tour<Side> Sorted() const {
    const int64_t rows = batch_.rows, cols = batch_.cols;
    const auto list = [&](auto add) {
      for (size_t first = 0; first < sides_.size(); first += rows + cols) {
        for (int64_t row = 0; row < rows; ++row)
          add(&sides_[first + row], &sides_[first + rows], cols);
      }
    };
    return {static_cast<int64_t>(rois_.size()) * rows * cols, batch_.height, batch_.width,
            patches_ ? Order::kByShape
            : wide() ? Order::kByPlace
                     : Order::kAsListed,
            list};
  }

 private:
  bool wide() const { return batch_.channels >= kWideChannels; }

  // Returns their total size.
  double AddSides(int64_t roi, Axis axis, int64_t bins) {
    double total = 0;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Range cells = batch_.Cells(roi, axis, bin);
      const auto begin = static_cast<int32_t>(cells.begin), end = static_cast<int32_t>(cells.end);
      sides_.push_back(
          {begin, end, end - begin, axis == kY ? (roi * bins + bin) * batch_.cols : bin});
      total += end - begin;
    }
    return total;
  }

  const MaxPoolBatch& batch_;
  const std::vector<int64_t>& rois_;
  std::vector<Side> sides_;
  bool patches_;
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

}  // namespace DETOPS_BACKEND
}  // namespace detops
