// Blurring one image's lattice and slicing from it, on the CPU.
#pragma once

#include "cc/ops/lattice/cpu_points.h"
#include "cc/ops/lattice/simplex.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The values at one image's vertices. Points are numbered through the whole batch.
template <typename R>
class VertexTable {
 public:
  template <typename Lattice>
  VertexTable(const Cpu& cpu, const Lattice& lattice, int64_t image, int64_t channels)
      : cpu_(cpu),
        image_(image),
        points_{image * lattice.vertices.shape[1], (image + 1) * lattice.vertices.shape[1]},
        corners_(lattice.vertices.shape[2]),
        count_(CheckedCount(lattice.counts[image])),
        vectors_(CeilDiv(channels, kLanes<R>)),
        vertices_(lattice.vertices.data),
        neighbours_(&lattice.neighbours[points_.begin * corners_ * 2 * corners_]),
        rows_(NewRows()) {}

  Range points() const { return points_; }
  int64_t corners() const { return corners_; }
  int64_t count() const { return count_; }
  int64_t vectors() const { return vectors_; }
  const int32_t* vertices() const { return vertices_; }
  DETOPS_INLINE const Vec<R>* Row(int64_t vertex) const { return &rows_[(vertex + 1) * vectors_]; }
  DETOPS_INLINE Vec<R>* Row(int64_t vertex) { return &rows_[(vertex + 1) * vectors_]; }

  // Calls task(begin, end) on ranges of the vertices, in parallel.
  void ForVertices(const std::function<void(int64_t, int64_t)>& task) const {
    cpu_.ForRanges(count_, 4 * vectors_ * kLanes<R>, task);
  }

  // From the lowest to the highest vertex of these points. It raises an error for a bad one.
  Range VerticesOf(Range points) const {
    int32_t least = INT32_MAX, most = INT32_MIN;
    for (int64_t n = points.begin * corners_; n < points.end * corners_; ++n) {
      least = Min(least, vertices_[n]);
      most = Max(most, vertices_[n]);
    }
    Require(least >= 0 && most < count_, "`vertices` holds ", least < 0 ? least : most,
            " for image ", image_, ", whose lattice has ", count_, " vertices.");
    return {least, most + 1};
  }

  void Blur(bool reverse) {
    Buffer<Vec<R>> blurred = NewRows();
    for (int64_t step = 0; step < corners_; ++step) {
      const int64_t axis = reverse ? corners_ - 1 - step : step;
      ForVertices([&](int64_t begin, int64_t end) {
        const int64_t vectors = vectors_;
        for (int64_t vertex = begin; vertex < end; ++vertex) {
          const int32_t* links = neighbours_ + 2 * (vertex * corners_ + axis);
          const Vec<R>*own = Row(vertex), *next = Row(Checked(links[0])),
                *previous = Row(Checked(links[1]));
          Vec<R>* target = &blurred[(vertex + 1) * vectors];
          for (int64_t v = 0; v < vectors; ++v) {
            target[v] = MulAdd(Broadcast(R{0.5}), next[v] + previous[v], own[v]);
          }
        }
      });
      std::swap(rows_, blurred);
    }
  }

  // Adds the filtered values of a block of points to `values`.
  void AddSlice(Range points, const R* weights, Vec<R>* values) const {
    ForEachChannelBlock<R>({0, vectors_ * kLanes<R>}, [&](auto block) {
      const int64_t vectors = vectors_, corners = corners_, first = block.first / kLanes<R>;
      const int32_t* vertices = vertices_;
      const Vec<R>* rows = Row(0) + first;
      for (int64_t point = points.begin; point < points.end; ++point) {
        Vec<R>* own = values + (point - points.begin) * vectors + first;
        VecArray<R, block.kVectors> sum;
        for (int v = 0; v < block.kVectors; ++v) sum[v] = own[v];
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          const Vec<R>* row = rows + vertices[n] * vectors;
          const Vec<R> weight = Broadcast(weights[n]);
          for (int v = 0; v < block.kVectors; ++v) sum[v] = MulAdd(weight, row[v], sum[v]);
        }
        for (int v = 0; v < block.kVectors; ++v) own[v] = sum[v];
      }
    });
  }

 private:
  int64_t CheckedCount(int32_t count) const {
    Require(0 <= count && count <= points_.size() * corners_, "`counts` is ", count, " for image ",
            image_, ", whose lattice has room for ", points_.size() * corners_, " vertices.");
    return count;
  }

  DETOPS_INLINE int32_t Checked(int32_t neighbour) const {
    Require(-1 <= neighbour && neighbour < count_, "`neighbours` holds ", neighbour, " for image ",
            image_, ", whose lattice has ", count_, " vertices.");
    return neighbour;
  }

  // Row 0 is zeros and stands for vertex -1, the absent neighbour.
  Buffer<Vec<R>> NewRows() const {
    Buffer<Vec<R>> rows((count_ + 1) * vectors_);
    std::fill_n(rows.data(), vectors_, Vec<R>{});
    return rows;
  }

  const Cpu& cpu_;
  const int64_t image_;
  const Range points_;
  const int64_t corners_, count_, vectors_;
  const int32_t* const vertices_;
  const int32_t* const neighbours_;
  Buffer<Vec<R>> rows_;
};

// For Cpu::ForParts.
inline int64_t CostOfImage(const Dims<3>& corners, int64_t channels) {
  return corners[1] * corners[2] * RoundUp(channels, 16);
}

// Calls task(points, block) for blocks of the table's points, in parallel. `block` is room for
// their values, and the task may stream its results.
template <typename R, typename Task>
void ForEachPointBlock(const Cpu& cpu, const VertexTable<R>& table, Task task) {
  const Range all = table.points();
  const int64_t cost = kBlockPoints * table.corners() * table.vectors() * kLanes<R>;
  cpu.ForRanges(CeilDiv(all.size(), kBlockPoints), cost, [&](int64_t begin, int64_t end) {
    const Buffer<Vec<R>> block = NewPointBlock<R>(table.vectors());
    for (int64_t n = begin; n < end; ++n) {
      const int64_t first = all.begin + n * kBlockPoints;
      task(Range{first, Min(first + kBlockPoints, all.end)}, block.data());
    }
    EndStreams();
  });
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
