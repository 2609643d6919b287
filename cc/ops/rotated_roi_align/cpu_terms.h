// Lists the cells that each bin of a rotated ROI reads, with their weights.
#pragma once

#include "cc/ops/rotated_roi_align/geometry.h"
#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
struct Term {
  int32_t cell;  // y * width + x
  R weight;
};

// Neighbouring bins, one in each lane, if each reads no more than a window of 4 x 4 cells. A sample
// gives a cell of that window the weight Tent(y - row) * Tent(x - column).
class BinsInLanes {
 public:
  static constexpr int kCount = kLanes<float>, kSide = 4, kCells = kSide * kSide;

  // Takes the bins of `row` from `first_col` on. Returns false if one of them is too large.
  bool Find(const RotatedGeometry& geometry, const RotatedRoi& roi, int64_t row,
            int64_t first_col) {
    const auto bottom = static_cast<float>(geometry.height);
    const auto right = static_cast<float>(geometry.width);
    const auto clamped = [&](Position p) DETOPS_INLINED {
      return Position{Min(Max(p.y, V{}), Broadcast(bottom - 1)),
                      Min(Max(p.x, V{}), Broadcast(right - 1))};
    };
    const V cols = Iota<float>() + static_cast<float>(first_col);
    const auto sample = [&](int i, int j) DETOPS_INLINED {
      return roi.Turned(roi.height.At(static_cast<float>(row), i), roi.width.At(cols, j));
    };

    // The outermost samples are those at a bin's corners.
    Position low = clamped(sample(0, 0)), high = low;
    for (int i : {0, roi.height.samples - 1}) {
      for (int j : {0, roi.width.samples - 1}) {
        const Position p = clamped(sample(i, j));
        low = {Min(low.y, p.y), Min(low.x, p.x)};
        high = {Max(high.y, p.y), Max(high.x, p.x)};
      }
    }
    const Position origin = {Floor(low.y), Floor(low.x)};
    if (Any(Max(high.y - origin.y, high.x - origin.x) > kSide - 1.0f)) return false;
    RecordUse(FastPath::kVectorTaps);

    V sums[kCells] = {};
    for (int i = 0; i < roi.height.samples; ++i) {
      for (int j = 0; j < roi.width.samples; ++j) {
        const Position given = sample(i, j), p = clamped(given);
        const V share = Where(geometry.Counts(given), Broadcast(roi.share<float>()));
#pragma GCC unroll 16
        for (int cell = 0; cell < kCells; ++cell) {
          const V along_y = share * Tent(p.y - origin.y - static_cast<float>(cell / kSide));
          const V along_x = Tent(p.x - origin.x - static_cast<float>(cell % kSide));
          sums[cell] = MulAdd(along_y, along_x, sums[cell]);
        }
      }
    }

    Vec<int32_t> used{};
#pragma GCC unroll 16
    for (int cell = 0; cell < kCells; ++cell) {
      Store(weights_[cell], sums[cell]);
      used |= (sums[cell] > 0) & (1 << cell);
    }
    Store(used_, used);
    width_ = static_cast<int32_t>(geometry.width);
    Store(origins_, __builtin_convertvector(origin.y, Vec<int32_t>) * width_ +
                        __builtin_convertvector(origin.x, Vec<int32_t>));
    return true;
  }

  // The terms are valid until the next call.
  DETOPS_INLINE Span<Term<float>> TermsOf(int64_t lane) {
    Term<float>* end = terms_;
    const int32_t origin = origins_[lane], width = width_;
    for (uint32_t used = used_[lane]; used != 0; used &= used - 1) {
      const int cell = __builtin_ctz(used);
      *end++ = {origin + cell / kSide * width + cell % kSide, weights_[cell][lane]};
    }
    return {terms_, end};
  }

 private:
  using V = Vec<float>;
  using Position = MapPosition<V>;

  static DETOPS_INLINE V Tent(V distance) { return Max(Min(1 - distance, 1 + distance), V{}); }

  float weights_[kCells][kCount];
  int32_t used_[kCount];     // a bit for each cell of the window
  int32_t origins_[kCount];  // the window's first cell
  int32_t width_;
  Term<float> terms_[kCells];
};

template <typename R>
class BinTerms {
 public:
  explicit BinTerms(const RotatedGeometry& geometry) : geometry_(geometry) {}

  // Calls visit(bin, terms) for each bin of the ROI, numbered row by row from `first_bin` on.
  template <typename Visit>
  DETOPS_INLINE void ForEach(const RotatedRoi& roi, int64_t first_bin, Visit visit) {
    const int64_t rows = geometry_.rows, cols = geometry_.cols;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t first = 0; first < cols; first += lanes_.kCount) {
        const bool in_lanes = std::is_same_v<R, float> && lanes_.Find(geometry_, roi, row, first);
        for (int64_t col = first; col < Min(first + lanes_.kCount, cols); ++col) {
          visit(first_bin + row * cols + col,
                in_lanes ? FromLane(col - first) : FromSamples(roi, row, col));
        }
      }
    }
  }

 private:
  DETOPS_INLINE Span<Term<R>> FromLane(int64_t lane) {
    if constexpr (std::is_same_v<R, float>) return lanes_.TermsOf(lane);
    return {};
  }

  // For a bin of any size.
  Span<Term<R>> FromSamples(const RotatedRoi& roi, int64_t row, int64_t col) {
    const size_t most = 4 * roi.height.samples * roi.width.samples;
    if (terms_.size() < most) terms_.resize(most);
    Term<R>* end = terms_.data();
    const auto width = static_cast<int32_t>(geometry_.width);
    uint64_t used = 0;
    geometry_.ForEachSample<R>(
        roi, row, col, [&](const Footprint<TapPair<R>>& sample) DETOPS_INLINED {
          const auto add = [&](Tap<R> y, Tap<R> x) DETOPS_INLINED {
            const uint32_t slot = (y.cell & (kSide - 1)) * kSide + (x.cell & (kSide - 1));
            const int32_t cell = y.cell * width + x.cell;
            Term<R>& term = window_[slot];
            if ((term.cell != cell) & (term.weight != 0)) *end++ = std::exchange(term, {});
            term = {cell, term.weight + y.weight * x.weight};
            used |= uint64_t{1} << slot;
          };
          const auto add_all = [&](const auto& footprint) DETOPS_INLINED {
            for (const Tap<R> y : footprint.ys) {
              for (const Tap<R> x : footprint.xs) add(y, x);
            }
          };
          HasFourCells(sample) ? add_all(Unrolled(sample)) : add_all(sample);
        });
    for (; used != 0; used &= used - 1) *end++ = std::exchange(window_[__builtin_ctzll(used)], {});
    return {terms_.data(), end};
  }

  const RotatedGeometry geometry_;
  BinsInLanes lanes_;
  // The terms that are still being summed, by their row and column modulo kSide. Only in a bin
  // wider than that can a cell find its slot taken, and it then sends the other to the list.
  static constexpr int kSide = 8;
  Term<R> window_[kSide * kSide] = {};
  std::vector<Term<R>> terms_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
