// The CPU kernels of rotated_roi_align and of its gradient.
//
// The plain algorithm: a bin is the mean of bilinear samples, which geometry.h places. So it is a
// weighted sum of cells, and the gradient is that sum's transpose. Each thread owns a slice of the
// gradient's map (simd/map_slice.h), so there are no atomics.
//
// The steps that make it fast, with their gains (docs/architecture.md has the method):
//
//   1. Samples that share a cell share a term of the sum (cpu_terms.h; 1.45x without step 2).
//   2. Small bins find their terms a vector of bins at a time (the kernel alone: 1.6x).
//   3. ROIs are taken in the order of their place on the map (1.1x).
//   4. Channels-first bins are transposed while they are in the cache (channels_first.h; 1.15x).
#include "cc/ops/rotated_roi_align/op.h"

#include "cc/common/roi_schedule/channels_first.h"
#include "cc/ops/rotated_roi_align/cpu_terms.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Lists a call's ROIs by image. It raises an error for a bad one.
RoisByImage CheckedRois(const RotatedGeometry& geometry) {
  const Dims<4> map = {geometry.batch, geometry.height, geometry.width, geometry.channels};
  RoisByImage rois(geometry.rois, map, geometry.rows * geometry.cols, geometry.channels);
  for (int64_t roi = 0; roi < geometry.rois.count(); ++roi) {
    if (geometry.HasTooManySamples(roi))
      geometry.rois.RefuseSamples(roi, RoiGridAttrs::kMaxSamplingRatio);
  }
  return rois;
}

// Sorts by bands of the map, and from left to right in each.
std::vector<int64_t> InMapOrder(const RotatedGeometry& geometry, Span<int64_t> given) {
  std::vector<int64_t> rois(given.begin(), given.end());
  constexpr float kBandCells = 16;
  const auto key = [&](int64_t roi) {
    const float* box = geometry.rois.Box(roi);
    return std::tuple(std::floor(box[1] * geometry.scale / kBandCells), box[0], roi);
  };
  std::sort(rois.begin(), rois.end(), [&](int64_t a, int64_t b) { return key(a) < key(b); });
  return rois;
}

template <typename T, typename R = Real<T>>
void PoolRoi(const RotatedGeometry& geometry, int64_t index, const Reader<T>& map, Plane plane,
             const Writer<T>& pooled, int64_t first_bin) {
  const auto pool = [&](int64_t bin, Span<Term<R>> terms) DETOPS_INLINED {
    ForEachChannelBlock<T>({0, plane.stride}, [&](auto block) DETOPS_INLINED {
      VecArray<R, block.kVectors> sum{};
      for (const auto [place, weight] : terms) {
        const auto cell = map.Read(plane.At(0, place), block);
        for (int v = 0; v < block.kVectors; ++v)
          sum[v] = MulAdd(Broadcast(weight), cell[v], sum[v]);
      }
      pooled.Write(bin * plane.stride, block, sum);
    });
  };
  BinTerms<R>(geometry).ForEach(geometry.RoiAt(index), first_bin, pool);
}

template <typename R>
ChannelsFirstRois<R> ChannelsFirst(const RotatedGeometry& geometry,
                                   const std::vector<int64_t>& rois) {
  return {SpanOf(rois), geometry.height, geometry.width, geometry.channels,
          geometry.rows * geometry.cols};
}

template <typename T, typename R = Real<T>>
void Run(const Cpu& cpu, const RotatedRoiAlign& op, const RotatedRoiAlign::Args<T>& args) {
  const RotatedGeometry geometry(op, args);
  const RoisByImage rois = CheckedRois(geometry);
  rois.ZeroPadding(args.pooled.data);
  const int64_t bins = op.rows * op.cols,
                size = geometry.height * geometry.width * geometry.channels;
  cpu.ForParts(geometry.batch, rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const std::vector<int64_t> ordered = InMapOrder(geometry, rois[image]);
    if (ordered.empty()) return;
    const Reader<T> features(args.features.data + image * size, size);
    if (op.channels_first) {
      const auto pool = [&](int64_t n, const Reader<R>& map, Plane plane, const Writer<R>& rows) {
        PoolRoi(geometry, ordered[n], map, plane, rows, 0);
      };
      return ChannelsFirst<R>(geometry, ordered).Pool(inner, features, args.pooled, pool);
    }
    const int64_t cost = bins * CostOfBin(geometry.channels);
    inner.ForRanges(ordered.size(), cost, [&](int64_t begin, int64_t end) {
      const Writer<T> pooled(args.pooled, geometry.channels);
      for (int64_t n = begin; n < end; ++n) {
        PoolRoi(geometry, ordered[n], features, geometry.PlaneOf(0), pooled, ordered[n] * bins);
      }
    });
  });
}

// Holds for every ROI that reads one of `rows`.
bool MayRead(const RotatedRoi& roi, Range rows) {
  const float reach = std::abs(roi.width.start * roi.sin) + std::abs(roi.height.start * roi.cos);
  // A sample may be clamped by a cell and reads the next one too. The rest allows for rounding.
  const float margin = reach + 3 + (reach + std::abs(roi.y)) * 1e-5f;
  return !(roi.y + margin < rows.begin || roi.y - margin > rows.end);
}

// A bin's row of `grads` has `depth` channels.
template <typename T, typename R>
void AddRoi(const RotatedGeometry& geometry, int64_t index, const MapSlice<R> slice,
            const Reader<T>& grads, int64_t depth, int64_t first_bin) {
  const RotatedRoi roi = geometry.RoiAt(index);
  if (!MayRead(roi, slice.rows)) return;
  const auto scatter = [&](int64_t bin, Span<Term<R>> terms) DETOPS_INLINED {
    ForEachChannelBlock<T>(slice.channels, [&](auto block) DETOPS_INLINED {
      const auto grad = grads.Read(bin * depth, block);
      for (const auto [cell, weight] : terms) {
        if (cell < slice.rows.begin * slice.width || cell >= slice.rows.end * slice.width) continue;
        R* sum = slice.At(0, cell, block.first);
        for (int v = 0; v < block.kVectors; ++v, sum += kLanes<R>) {
          Store(sum, MulAdd(Broadcast(weight), grad[v], Load(sum)));
        }
      }
    });
  };
  BinTerms<R>(geometry).ForEach(roi, first_bin, scatter);
}

template <typename T, typename R = Real<T>>
void Run(const Cpu& cpu, const RotatedRoiAlignGrad& op, const RotatedRoiAlignGrad::Args<T>& args) {
  const RotatedGeometry geometry(op, args);
  const RoisByImage rois = CheckedRois(geometry);
  const Reader<T> grads(args.grad);
  const int64_t bins = op.rows * op.cols, depth = geometry.channels;
  cpu.ForParts(geometry.batch, rois.cost_per_image(), [&](const Cpu& inner, int64_t image) {
    const std::vector<int64_t> ordered = InMapOrder(geometry, rois[image]);
    T* map_grad = args.features_grad.data + geometry.PlaneOf(image).origin;
    if (op.channels_first) {
      const auto scatter = [&](int64_t n, const MapSlice<R>& sums, const Reader<R>& rows) {
        AddRoi(geometry, ordered[n], sums, rows, sums.stride, 0);
      };
      return ChannelsFirst<R>(geometry, ordered).Sum(inner, grads, map_grad, scatter);
    }
    const MapToSum<T> map = {map_grad, geometry.height, geometry.width, depth, {0, depth}};
    const MapSlices<T> slices(inner, map, SliceBy::kRows);
    inner.ForEach(slices.count(), [&](int64_t n) {
      const SliceSums<T> sums(slices, n);
      for (int64_t roi : ordered) AddRoi(geometry, roi, sums.slice(), grads, depth, roi * bins);
      sums.Store();
    });
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RotatedRoiAlign)
DETOPS_KERNEL(RotatedRoiAlignGrad)

}  // namespace detops
