// Pooling channels-first tensors.
//
// The sums need a cell's channels side by side. So a task takes a block of channels, and transposes
// that part of the map into scratch memory. It then pools one ROI at a time, and transposes its
// bins while they are still in the cache. The gradient takes the same steps backwards.
#pragma once

#include "cc/common/roi_schedule/bins.h"
#include "cc/simd/map_slice.h"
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

// One image's ROIs. Its callbacks get the number of one in `rois`, and rows of a block of channels
// for that ROI's bins alone.
template <typename R>
struct ChannelsFirstRois {
  // pool(n, map, plane, bins) writes the bins.
  template <typename T, typename PoolRoi>
  void Pool(const Cpu& cpu, const Reader<T>& features, const Out<T, 5>& pooled,
            PoolRoi pool) const {
    ForEachBlock(cpu, [&](const Cpu& inner, Range block) {
      const ChannelRows<R> cells(height * width, block.size());
      cells.Read(features, block.begin * height * width);
      const Reader<R> map = cells.reader();
      const Plane plane = {0, width, cells.stride()};
      const int64_t cost = bins_per_roi * CostOfBin(block.size());
      inner.ForRanges(rois.size(), cost, [&](int64_t begin, int64_t end) {
        ChannelRows<R> bins(bins_per_roi, block.size());
        for (int64_t n = begin; n < end; ++n) {
          pool(n, map, plane, Writer<R>(bins.view(), plane.stride));
          bins.Write(pooled, FirstOf(n, block));
        }
        EndStreams();
      });
    });
  }

  // scatter(n, sums, bins) adds the bins' gradients to the sums. `map_grad` is the image's.
  template <typename T, typename ScatterRoi>
  void Sum(const Cpu& cpu, const Reader<T>& grad, T* map_grad, ScatterRoi scatter) const {
    ForEachBlock(cpu, [&](const Cpu&, Range block) {
      ChannelRows<R> cells(height * width, block.size());
      const int64_t stride = cells.stride();
      const MapSlice<R> sums = {{0, height}, {0, stride}, cells.view().data, width, stride};
      std::fill_n(sums.sums, cells.view().size(), R{0});
      const ChannelRows<R> bins(bins_per_roi, block.size());
      const Reader<R> bin_grads = bins.reader();
      for (int64_t n = 0; n < rois.size(); ++n) {
        bins.Read(grad, FirstOf(n, block));
        scatter(n, sums, bin_grads);
      }
      cells.Write(Out<T, 3>{map_grad, {channels, height, width}}, block.begin * height * width);
      EndStreams();
    });
  }

  Span<int64_t> rois;
  int64_t height, width, channels, bins_per_roi;

 private:
  // Where the block starts in the pooled tensor.
  int64_t FirstOf(int64_t n, Range block) const {
    return (rois[n] * channels + block.begin) * bins_per_roi;
  }

  void ForEachBlock(const Cpu& cpu, const std::function<void(const Cpu&, Range)>& task) const {
    // A block of a usual map then fits a second-level cache.
    constexpr int64_t kMostChannels = 64;
    const int64_t share = RoundUp(CeilDiv(channels, cpu.threads()), kLanes<R>);
    const int64_t size = Min(share, kMostChannels);
    const int64_t cost = height * width * size + rois.size() * bins_per_roi * CostOfBin(size);
    cpu.ForParts(CeilDiv(channels, size), cost, [&](const Cpu& inner, int64_t n) {
      task(inner, {n * size, Min((n + 1) * size, channels)});
    });
  }
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
