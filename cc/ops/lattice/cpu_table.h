// Splatting onto one image's lattice, blurring it and slicing from it, on the CPU.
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
  int64_t vectors() const { return vectors_; }
  int64_t cost_per_point() const { return corners_ * vectors_ * kLanes<R>; }
  const Vec<R>* Row(int64_t vertex) const { return &rows_[(vertex + 1) * vectors_]; }

  // `source` is a PointReader or a SoftmaxReader.
  template <typename Source>
  void Splat(const R* weights, const Source& source) {
    const std::vector<Share> shares = PlanShares();
    std::vector<std::optional<Buffer<Vec<R>>>> sums(shares.size());
    cpu_.ForEach(static_cast<int64_t>(shares.size()), [&](int64_t index) {
      const Share share = shares[index];
      Vec<R>* own = sums[index].emplace(share.vertices.size() * vectors_).data();
      std::fill_n(own, share.vertices.size() * vectors_, Vec<R>{});
      const Buffer<Vec<R>> block = NewPointBlock<R>(vectors_);
      for (int64_t first = share.points.begin; first < share.points.end; first += kBlockPoints) {
        const Range points = {first, Min(first + kBlockPoints, share.points.end)};
        source.Read(points, block.data());
        SplatBlock(points, block.data(), weights, own, share.vertices.begin);
      }
    });
    cpu_.ForRanges(count_, 4 * vectors_ * kLanes<R>, [&](int64_t begin, int64_t end) {
      Vec<R>* rows = &rows_[vectors_];
      std::fill(rows + begin * vectors_, rows + end * vectors_, Vec<R>{});
      for (size_t index = 0; index < shares.size(); ++index) {
        const Range own = shares[index].vertices;
        const Vec<R>* terms = sums[index]->data();
        const int64_t shift = own.begin * vectors_, stop = Min(end, own.end) * vectors_;
        for (int64_t v = Max(begin, own.begin) * vectors_; v < stop; ++v)
          rows[v] += terms[v - shift];
      }
    });
  }

  void Blur(bool reverse) {
    Buffer<Vec<R>> blurred = NewRows();
    for (int64_t step = 0; step < corners_; ++step) {
      const int64_t axis = reverse ? corners_ - 1 - step : step;
      cpu_.ForRanges(count_, 4 * vectors_ * kLanes<R>, [&](int64_t begin, int64_t end) {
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

  // Writes the filtered values of a block of points.
  void Slice(Range points, const R* weights, Vec<R>* values) const {
    ForEachChannelBlock<R>({0, vectors_ * kLanes<R>}, [&](auto block) {
      const int64_t vectors = vectors_, corners = corners_, first = block.first / kLanes<R>;
      const int32_t* vertices = vertices_;
      const Vec<R>* rows = Row(0) + first;
      for (int64_t point = points.begin; point < points.end; ++point) {
        VecArray<R, block.kVectors> sum{};
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          const Vec<R>* row = rows + vertices[n] * vectors;
          const Vec<R> weight = Broadcast(weights[n]);
          for (int v = 0; v < block.kVectors; ++v) sum[v] = MulAdd(weight, row[v], sum[v]);
        }
        for (int v = 0; v < block.kVectors; ++v) {
          values[(point - points.begin) * vectors + first + v] = sum[v];
        }
      }
    });
  }

 private:
  static constexpr int64_t kMaxShares = 16;

  // Consecutive points that one task splats into a table of its own, and the vertices that they
  // touch.
  struct Share {
    Range points, vertices;
  };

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

  // Also checks the points' vertices. The plan depends on the lattice alone and not on the number
  // of threads, and so do the sums' bits. Vertices are numbered as the points reach them, so shares
  // of a photograph touch narrow ranges. Where they do not, shares are merged in pairs until adding
  // up their tables takes at most a sixteenth of the splat's work more than one table would.
  std::vector<Share> PlanShares() const {
    int64_t runs = 1;
    while (runs < kMaxShares && points_.size() >= kLeastPointsPerTask * runs) runs *= 2;
    std::vector<Share> shares(runs);
    cpu_.ForEach(runs, [&](int64_t run) {
      const Range points = {points_.begin + points_.size() * run / runs,
                            points_.begin + points_.size() * (run + 1) / runs};
      int32_t least = INT32_MAX, most = INT32_MIN;
      for (int64_t n = points.begin * corners_; n < points.end * corners_; ++n) {
        least = Min(least, vertices_[n]);
        most = Max(most, vertices_[n]);
      }
      Require(least >= 0 && most < count_, "`vertices` holds ", least < 0 ? least : most,
              " for image ", image_, ", whose lattice has ", count_, " vertices.");
      shares[run] = {points, {least, most + 1}};
    });
    for (; runs > 1; shares.resize(runs /= 2)) {
      int64_t rows = 0;
      for (const Share& share : shares) rows += share.vertices.size();
      if (rows <= count_ + points_.size() * corners_ / 16) break;
      for (int64_t run = 0; run < runs / 2; ++run) {
        const Share a = shares[2 * run], b = shares[2 * run + 1];
        shares[run] = {
            {a.points.begin, b.points.end},
            {Min(a.vertices.begin, b.vertices.begin), Max(a.vertices.end, b.vertices.end)}};
      }
    }
    return shares;
  }

  void SplatBlock(Range points, const Vec<R>* rows, const R* weights, Vec<R>* sums,
                  int64_t first_vertex) const {
    ForEachChannelBlock<R>({0, vectors_ * kLanes<R>}, [&](auto block) {
      const int64_t vectors = vectors_, corners = corners_, first = block.first / kLanes<R>;
      const int32_t* vertices = vertices_;
      for (int64_t point = points.begin; point < points.end; ++point) {
        VecArray<R, block.kVectors> values;
        for (int v = 0; v < block.kVectors; ++v) {
          values[v] = rows[(point - points.begin) * vectors + first + v];
        }
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          Vec<R>* sum = sums + (vertices[n] - first_vertex) * vectors + first;
          const Vec<R> weight = Broadcast(weights[n]);
          for (int v = 0; v < block.kVectors; ++v) sum[v] = MulAdd(weight, values[v], sum[v]);
        }
      }
    });
  }

  const Cpu& cpu_;
  const int64_t image_;
  const Range points_;
  const int64_t corners_, count_, vectors_;
  const int32_t* const vertices_;
  const int32_t* const neighbours_;
  Buffer<Vec<R>> rows_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
