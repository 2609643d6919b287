// Pooling channels-first tensors.
//
// The sums need a cell's channels side by side. So a task takes a block of channels, and transposes
// that part of the map into scratch memory. It then pools one ROI at a time, and transposes its
// bins while they are still in the cache. The gradient takes the same steps backwards.
#pragma once

#include "cc/ops/roi_align/cpu_grids.h"
#include "cc/ops/roi_align/cpu_taps.h"
#include "cc/simd/transpose_tile.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// A block of channels for each of a map's cells, or of a ROI's bins, padded to whole vectors.
template <typename R>
class ChannelRows {
 public:
  ChannelRows(int64_t count, int64_t channels)
      : count_(count), channels_(channels), stride_(RoundUp(channels, kLanes<R>)) {
    // The padding is summed too, and must not be denormal, which is slow.
    std::fill(&rows_[channels < stride_ ? 0 : count * stride_], &rows_[size()], R{0});
  }

  int64_t stride() const { return stride_; }
  Out<R, 2> view() const { return {rows_.data(), {count_, stride_}}; }
  Reader<R> reader() const { return {rows_.data(), size()}; }

  // These two move the [channels, count] that start at `first` in a tensor.
  template <typename T>
  void Read(const Reader<T>& tensor, int64_t first) const {
    TransposeTile(tensor, {first, count_, channels_, count_}, rows_.data(), stride_);
  }
  template <typename T, int kRank>
  void Write(const Out<T, kRank>& tensor, int64_t first) {
    if (!transposed_) transposed_.emplace(size());
    TransposePadded(rows_.data(), count_, stride_, transposed_->data());
    WriteRun(tensor, first, transposed_->data(), channels_ * count_);
  }

 private:
  // With room for whole squares, and for a Reader to read every row in place.
  int64_t size() const { return RoundUp(count_, kLanes<R>) * stride_ + Reader<R>::kReach; }

  const int64_t count_, channels_, stride_;
  const Buffer<R> rows_{size()};
  std::optional<Buffer<R>> transposed_;
};

// Calls task(inner, bins, channels) for each block of one image's channels.
template <typename R, typename Task>
void ForEachBlockOfChannels(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                            Task task) {
  // A block of a usual map then fits a second-level cache.
  constexpr int64_t kMostChannels = 64;
  const PlaneTaps<R> taps(cpu, layout, rois, 0);
  const int64_t share = RoundUp(CeilDiv(layout.channels, cpu.threads()), kLanes<R>);
  const int64_t size = Min(share, kMostChannels), blocks = CeilDiv(layout.channels, size);
  cpu.ForParts(blocks, CostOfPlane(layout, rois) / blocks, [&](const Cpu& inner, int64_t n) {
    task(inner, taps.bins(), Range{n * size, Min((n + 1) * size, layout.channels)});
  });
}

template <typename T, typename R>
void PoolChannelsFirst(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                       const Reader<T>& features, const Out<T, 5>& pooled) {
  const int64_t count = layout.bins_per_roi();
  ForEachBlockOfChannels(cpu, layout, rois, [&](const Cpu& inner, auto all, Range channels) {
    const ChannelRows<R> cells(layout.cells(), channels.size());
    cells.Read(features, channels.begin * layout.cells());
    const Reader<R> map = cells.reader();
    const Plane plane = {0, layout.width, cells.stride()};
    const int64_t cost = count * CostOfBin(channels.size());
    inner.ForRanges(rois.size(), cost, [&](int64_t begin, int64_t end) {
      ChannelRows<R> bins(count, channels.size());
      for (int64_t n = begin; n < end; ++n) {
        PoolGrids(map, plane, plane.stride, all.Only(n), {bins.view(), plane.stride},
                  rois[n] * count);
        bins.Write(pooled, (rois[n] * layout.channels + channels.begin) * count);
      }
      EndStreams();
    });
  });
}

// `map_grad` is one image's.
template <typename T, typename R>
void SumChannelsFirst(const Cpu& cpu, const SampleLayout<R>& layout, Span<int64_t> rois,
                      const Reader<T>& grad, const Out<T, 1>& map_grad) {
  const int64_t count = layout.bins_per_roi();
  ForEachBlockOfChannels(cpu, layout, rois, [&](const Cpu&, auto all, Range channels) {
    ChannelRows<R> cells(layout.cells(), channels.size());
    const int64_t stride = cells.stride();
    const MapSlice<R> sums = {
        {0, layout.height}, {0, stride}, cells.view().data, layout.width, stride};
    std::fill_n(sums.sums, cells.view().size(), R{0});
    const ChannelRows<R> bins(count, channels.size());
    const Reader<R> bin_grads = bins.reader();
    for (int64_t n = 0; n < rois.size(); ++n) {
      bins.Read(grad, (rois[n] * layout.channels + channels.begin) * count);
      ScatterGrids(sums, stride, all.Only(n), bin_grads, rois[n] * count);
    }
    cells.Write(map_grad, channels.begin * layout.cells());
    EndStreams();
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
