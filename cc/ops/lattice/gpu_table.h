// Splatting onto all images' lattices, blurring them and slicing from them, on the GPU.
#pragma once

#include "cc/gpu/scatter.h"
#include "cc/ops/lattice/gpu_vertices.h"
#include "cc/ops/lattice/simplex.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Neighbouring points mostly share vertices. A thread takes this many, and adds up their terms
// before it issues an atomic.
constexpr int64_t kSplatRun = 16;

// The values at all images' vertices. An index out of range reads as NaN.
template <typename R>
struct VertexTable {
  template <typename Lattice>
  VertexTable(const Gpu& gpu, const Lattice& lattice, int64_t channels)
      : vertices(lattice.vertices.data),
        neighbours(lattice.neighbours.data),
        counts(lattice.counts.data),
        batch(lattice.vertices.shape[0]),
        points(lattice.vertices.shape[1]),
        corners(lattice.vertices.shape[2]),
        stride(RoundUp(channels, kPack)),
        rows(gpu.Scratch<R>(size()), stride) {}

  DETOPS_INLINE int64_t capacity() const { return points * corners; }
  DETOPS_INLINE int64_t size() const { return batch * capacity() * stride; }

  DETOPS_DEVICE bool Has(int64_t image, int32_t vertex) const {
    return vertex >= 0 && vertex < counts[image] && counts[image] <= capacity();
  }
  DETOPS_DEVICE int64_t RowOf(int64_t image, int32_t vertex) const {
    return (image * capacity() + vertex) * stride;
  }
  DETOPS_DEVICE Pack<R> Read(int64_t image, int32_t vertex, int64_t pack) const {
    return Has(image, vertex) ? rows.Read(RowOf(image, vertex), pack) : NanPack<R>();
  }
  DETOPS_DEVICE Pack<R> ReadNeighbour(int64_t image, int32_t vertex, int64_t pack) const {
    return vertex == -1 ? Pack<R>{} : Read(image, vertex, pack);
  }

  // Points are numbered through the whole batch.
  DETOPS_DEVICE Pack<R> Slice(const R* weights, int64_t point, int64_t pack) const {
    const int64_t image = point / points;
    Pack<R> sum{};
    for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
      sum = MulAdd(weights[n], Read(image, vertices[n], pack), sum);
    }
    return sum;
  }

  const int32_t* vertices;
  const int32_t* neighbours;
  const int32_t* counts;
  int64_t batch, points, corners, stride;
  Rows<R> rows;
};

// value(point, pack) gives the values.
template <typename R, typename Value>
void Splat(const Gpu& gpu, const VertexTable<R>& table, const R* weights, Value value) {
  const int64_t runs = CeilDiv(table.points, kSplatRun), packs = table.rows.packs();
  const SumTarget<R> target = {table.rows.data, table.size(), table.stride, table.stride,
                               table.capacity()};
  Scatter(gpu, target, table.batch * runs, table.corners * packs,
          [=] DETOPS_DEVICE(int64_t run, int64_t col, const Sums<R>& sums) {
            const int64_t image = run / runs, first = (run - image * runs) * kSplatRun;
            const int64_t corner = col / packs, pack = col - corner * packs;
            const int64_t begin = image * table.points + first;
            const int64_t end = begin + Min(table.points - first, int64_t{kSplatRun});
            Pack<R> sum{};
            for (int64_t point = begin; point < end; ++point) {
              const int64_t n = point * table.corners + corner;
              const int32_t vertex = table.vertices[n];
              sum = MulAdd(weights[n], value(point, pack), sum);
              if (point + 1 < end && table.vertices[n + table.corners] == vertex) continue;
              if (table.Has(image, vertex)) sums.Add(table.RowOf(image, vertex), pack, sum);
              sum = {};
            }
          });
}

template <typename R>
void Blur(const Gpu& gpu, VertexTable<R>& table, bool reverse) {
  Rows<R> spare(gpu.Scratch<R>(table.size()), table.stride);
  for (int64_t step = 0; step < table.corners; ++step) {
    const int64_t axis = reverse ? table.corners - 1 - step : step;
    const VertexTable<R> from = table;
    ForEachVertex(gpu, from.counts, from.batch, from.capacity(), from.rows.packs(),
                  [=] DETOPS_DEVICE(int64_t image, int64_t row, int64_t pack) {
                    const int32_t* links = from.neighbours + 2 * (row * from.corners + axis);
                    const Pack<R> sides = MulAdd(R{1}, from.ReadNeighbour(image, links[0], pack),
                                                 from.ReadNeighbour(image, links[1], pack));
                    const Pack<R> own = from.rows.Read(row * from.stride, pack);
                    spare.Write(row * from.stride, pack, MulAdd(R{0.5}, sides, own));
                  });
    std::swap(table.rows, spare);
  }
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
