#include "cc/roi_sample/op.h"

#include "cc/roi_sample/cpu_batch.h"
#include "cc/roi_sample/cpu_spreading.h"

namespace detops {
namespace {

template <typename T>
void Run(const Cpu& cpu, const RoiSampleGrad& op, const RoiSampleGrad::Args<T>& args) {
  using R = Real<T>;
  const Batch<R> batch(op, args);
  const Reader<T> grad(args.grad);

  cpu.ForParts(batch.batch, batch.cost_per_image, [&](const Cpu& image_cpu, int64_t image) {
    T* map = args.features_grad.data + image * batch.cells() * batch.channels;
    const Buffer<T> repacked(batch.repacked() ? batch.planes() * batch.plane_size() : 0);
    T* planes = batch.repacked() ? repacked.data() : map;

    const auto sum_plane = [&](const Cpu& plane_cpu, int64_t plane) {
      const PlaneBins<R> bins(plane_cpu, batch, batch.rois_of[image], planes, plane);
      const Tour tour(bins.grids(), batch.depth);
      const MapToSum<T> target = {planes + plane * batch.plane_size(), batch.height, batch.width,
                                  batch.stride};
      // The planes' padding is summed too, and then ignored.
      SumTiles(plane_cpu, target, {0, batch.stride}, Cut::kRows,
               [&](const Tile<R>& tile) { Spreader<T>(tour, tile, grad, batch.depth).AddAll(); });
    };
    image_cpu.ForParts(batch.planes(), batch.cost_per_plane(), sum_plane);
    if (batch.repacked()) Unpack(image_cpu, batch, planes, map);
  });
}

template <typename R>
using BinDerivatives = std::vector<std::array<R, kDerivatives>>;

template <typename R>
void AddUpByOffset(const Batch<R>& batch, const BinDerivatives<R>& terms, Range rois, R* grad) {
  for (Bin bin = {rois.begin, 0, 0, 0}; bin.roi < rois.end; ++bin.roi) {
    for (bin.row = 0; bin.row < batch.rows; ++bin.row) {
      for (bin.col = 0; bin.col < batch.cols; ++bin.col) {
        R* sums = grad + batch.OffsetsAt(bin);
        for (int32_t k = 0; k < batch.classes; ++k) {
          sums[2 * k] += terms[batch.Index(bin) + k][kByOffsetX];
          sums[2 * k + 1] += terms[batch.Index(bin) + k][kByOffsetY];
        }
      }
    }
  }
}

template <typename T>
void Run(const Cpu& cpu, const RoiSampleOffsetsGrad& op,
         const RoiSampleOffsetsGrad::Args<T>& args) {
  using R = Real<T>;
  std::fill_n(args.offsets_grad.data, args.offsets_grad.size(), R{0});
  if (args.grad.size() == 0) return;
  const Batch<R> batch(op, args);
  const Reader<T> grad(args.grad);
  const int64_t depth = batch.depth;

  // Bins in different planes can share an offset, so their terms are added up afterwards.
  BinDerivatives<R> terms(batch.rois.count() * batch.bins_per_roi());
  const auto differentiate = [&](const Cpu& inner, const Reader<T>& planes, Plane plane,
                                 const PlaneBins<R>& bins) {
    const Tour tour(bins.grids(), batch.depth);
    inner.ForRanges(tour.size(), batch.cost_per_bin, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        grad.Prefetch(tour[Min(n + 8, end - 1)].index() * depth, {0, depth});
        terms[tour[n].index()] = Differentiate(planes, plane, FootprintOf(tour[n]), {0, depth},
                                               grad, tour[n].index() * depth);
      }
    });
  };
  ReadPlanes(cpu, batch, args.features.data, differentiate);
  cpu.ForRanges(batch.rois.count(), 16 * batch.bins_per_roi(), [&](int64_t begin, int64_t end) {
    AddUpByOffset(batch, terms, {begin, end}, args.offsets_grad.data);
  });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(RoiSampleGrad)
DETOPS_KERNEL(RoiSampleOffsetsGrad)

}  // namespace detops
