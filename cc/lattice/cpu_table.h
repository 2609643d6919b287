// Splatting onto one image's lattice, blurring it and slicing from it, on the CPU.
//
// Points come and go in blocks of padded rows that stay in the first-level cache. That is where
// callers convert types, take a softmax or add a base, without another pass over memory.
#pragma once

#include "cc/lattice/simplex.h"
#include "cc/simd/strip.h"

namespace detops {
inline namespace DETOPS_BACKEND {

constexpr int64_t kBlockPoints = 64;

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

  int64_t vectors() const { return vectors_; }
  const Vec<R>* Row(int64_t vertex) const { return &rows_[(vertex + 1) * vectors_]; }

  // fill(points, block) writes the values of up to kBlockPoints points.
  template <typename Fill>
  void Splat(const R* weights, Fill fill) {
    const std::vector<Share> shares = PlanShares();
    std::vector<std::optional<Buffer<Vec<R>>>> sums(shares.size());
    cpu_.ForEach(static_cast<int64_t>(shares.size()), [&](int64_t index) {
      const Share share = shares[index];
      Vec<R>* own = sums[index].emplace(share.vertices.size() * vectors_).data();
      std::fill_n(own, share.vertices.size() * vectors_, Vec<R>{});
      ForEachBlock(share.points, [&](Range points, Vec<R>* block) {
        fill(points, block);
        SplatBlock(points, block, weights, own, share.vertices.begin);
      });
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

  // take(points, block) receives the values of up to kBlockPoints points, and after them room
  // for as many again.
  template <typename Take>
  void Slice(const R* weights, Take take) const {
    ForAllBlocks([&](Range points, Vec<R>* block) {
      SliceBlock(points, weights, block);
      take(points, block);
    });
  }

  // Calls visit(points, block) in parallel, with room for the points' values in `block`.
  template <typename Visit>
  void ForAllBlocks(Visit visit) const {
    cpu_.ForRanges(points_.size(), corners_ * vectors_ * kLanes<R>,
                   [&](int64_t begin, int64_t end) {
                     ForEachBlock({points_.begin + begin, points_.begin + end}, visit);
                   });
  }

 private:
  // A run of points that is splatted into a table of its own, and the vertices that it touches.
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
  // of threads, and so do the sums' bits. Vertices are numbered as the points reach them, so the
  // runs of an image touch narrow ranges; where they do not, there are fewer runs.
  std::vector<Share> PlanShares() const {
    int64_t runs = 1;
    while (runs < 16 && points_.size() >= 2048 * runs) runs *= 2;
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

  template <typename Visit>
  void ForEachBlock(Range points, Visit visit) const {
    const Buffer<Vec<R>> block(2 * RoundUp(Min(kBlockPoints, points.size()), kLanes<R>) * vectors_);
    for (int64_t first = points.begin; first < points.end; first += kBlockPoints) {
      visit(Range{first, Min(first + kBlockPoints, points.end)}, block.data());
    }
    EndStreams();
  }

  void SplatBlock(Range points, const Vec<R>* block, const R* weights, Vec<R>* sums,
                  int64_t first_vertex) const {
    ForEachStrip<R>({0, vectors_ * kLanes<R>}, [&](auto strip) {
      const int64_t vectors = vectors_, corners = corners_, first = strip.first / kLanes<R>;
      const int32_t* vertices = vertices_;
      for (int64_t point = points.begin; point < points.end; ++point) {
        Strip<R, strip.kVectors> values;
        for (int v = 0; v < strip.kVectors; ++v) {
          values[v] = block[(point - points.begin) * vectors + first + v];
        }
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          Vec<R>* sum = sums + (vertices[n] - first_vertex) * vectors + first;
          const Vec<R> weight = Broadcast(weights[n]);
          for (int v = 0; v < strip.kVectors; ++v) sum[v] = MulAdd(weight, values[v], sum[v]);
        }
      }
    });
  }

  void SliceBlock(Range points, const R* weights, Vec<R>* block) const {
    ForEachStrip<R>({0, vectors_ * kLanes<R>}, [&](auto strip) {
      const int64_t vectors = vectors_, corners = corners_, first = strip.first / kLanes<R>;
      const int32_t* vertices = vertices_;
      const Vec<R>* rows = Row(0) + first;
      for (int64_t point = points.begin; point < points.end; ++point) {
        Strip<R, strip.kVectors> sum{};
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          const Vec<R>* row = rows + vertices[n] * vectors;
          const Vec<R> weight = Broadcast(weights[n]);
          for (int v = 0; v < strip.kVectors; ++v) sum[v] = MulAdd(weight, row[v], sum[v]);
        }
        for (int v = 0; v < strip.kVectors; ++v) {
          block[(point - points.begin) * vectors + first + v] = sum[v];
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
