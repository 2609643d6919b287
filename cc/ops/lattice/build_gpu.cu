// The GPU kernel that builds a permutohedral lattice, and its gradient. build_cpu.cc states the
// plain algorithm, in which vertices are numbered in the order in which points reach them. To get
// the same numbers in parallel:
//
//   1. A thread for each point finds its simplex.
//   2. Every corner enters a hash table, whose slots end up holding, for each vertex, the
//      first corner of the first point that touches it. The code calls that its lowest corner.
//   3. A prefix sum over those corners numbers the vertices.
//   4. A thread for each vertex and direction looks up the neighbour.
#include "cc/ops/lattice/op.h"

#include "cc/gpu/nan.h"
#include "cc/ops/lattice/build.h"
#include "cc/ops/lattice/gpu_vertices.h"

namespace detops {
namespace {

template <typename R>
DETOPS_DEVICE bool Enclose(const Embedding<R>& embedding, const R* position, Simplex<R>& simplex) {
  for (int k = 0; k < embedding.dims; ++k) {
    if (!InRange(position[k])) return false;
  }
  embedding.Enclose(position, simplex);
  return true;
}

// Corners are numbered through the whole batch: point * corners + corner.
struct CornerTable {
  static constexpr int32_t kPadding = INT32_MIN;

  struct alignas(8) Axis {
    int32_t base, rank;  // of a simplex; the rank is kPadding for a point out of range
  };

  Axis* axes;      // [batch * points, corners]
  int32_t* slots;  // [batch, 1 << bits]; -1 if empty
  int32_t corners, per_image, bits;

  DETOPS_DEVICE bool IsPadding(int32_t corner) const { return axes[corner].rank == kPadding; }

  // A function from k to coordinate k of `corner`.
  DETOPS_DEVICE auto KeyOf(int32_t corner) const {
    const int32_t within = corner % corners, dims = corners - 1;
    const Axis* own = axes + (corner - within);
    return [=](int k) { return Coordinate(own[k].base, own[k].rank, within, dims); };
  }

  // Probes until occupant(slot) is -1 or has the key. Half of the slots always stay empty.
  template <typename Key, typename Occupant>
  DETOPS_DEVICE int32_t* Probe(int32_t image, Key key, Occupant occupant) const {
    uint64_t hash = 0;
    for (int k = 0; k < corners - 1; ++k) hash = Mix(hash, static_cast<uint32_t>(key(k)));
    const uint64_t size = uint64_t{1} << bits;
    for (uint64_t at = Mix(hash, 0) >> (64 - bits);; at = (at + 1) & (size - 1)) {
      int32_t* slot = slots + image * size + at;
      const int32_t other = occupant(slot);
      if (other < 0) return slot;
      const auto other_key = KeyOf(other);
      bool same = true;
      for (int k = 0; k < corners - 1; ++k) same &= key(k) == other_key(k);
      if (same) return slot;
    }
  }

  // A slot's occupant changes only for another with the same key, so a stale read is harmless.
  DETOPS_DEVICE void Insert(int32_t corner) const {
    int32_t* slot = Probe(corner / per_image, KeyOf(corner), [=](int32_t* at) {
      return *at >= 0 ? *at : AtomicCompareAndSwap(at, -1, corner);
    });
    if (*slot < 0 || corner < *slot) AtomicMin(slot, corner);
  }

  // The lowest corner with the key, or -1.
  template <typename Key>
  DETOPS_DEVICE int32_t Find(int32_t image, Key key) const {
    return *Probe(image, key, [](int32_t* at) { return *at; });
  }
};

template <typename R>
CornerTable PlaceCorners(const Gpu& gpu, const LatticeBuild::Args<R>& args) {
  const Embedding<R> embedding(args.positions.shape[2]);
  const int64_t batch = args.vertices.shape[0], total = args.vertices.size();
  const int32_t corners = embedding.dims + 1, per_image = static_cast<int32_t>(total / batch);
  const int32_t bits = std::ilogb(static_cast<double>(per_image)) + 2;
  const CornerTable table = {gpu.Scratch<CornerTable::Axis>(total),
                             gpu.Scratch<int32_t>(batch << bits), corners, per_image, bits};
  gpu.Fill(table.slots, batch << bits, 0xff);

  // A point out of range could have been any other's neighbour, so its whole image is NaN.
  const BadImages bad(gpu, batch);
  ForEach(gpu, total / corners, [=] DETOPS_DEVICE(int64_t point) {
    Simplex<R> simplex;
    const bool valid = Enclose(embedding, &args.positions[point * embedding.dims], simplex);
    if (!valid) bad.Mark(point / args.positions.shape[1]);
    for (int k = 0; k < corners; ++k) {
      args.weights[point * corners + k] = valid ? simplex.weight[k] : 0;
      table.axes[point * corners + k] =
          valid ? CornerTable::Axis{static_cast<int32_t>(simplex.base[k]),
                                    static_cast<int32_t>(simplex.rank[k])}
                : CornerTable::Axis{0, CornerTable::kPadding};
    }
  });
  FillImagesWithNan(gpu, args.weights, bad);
  ForEach(gpu, total, [=] DETOPS_DEVICE(int64_t corner) {
    if (!table.IsPadding(static_cast<int32_t>(corner))) table.Insert(static_cast<int32_t>(corner));
  });
  return table;
}

template <typename R>
void Run(const Gpu& gpu, const LatticeBuild&, const LatticeBuild::Args<R>& args) {
  const int64_t total = args.vertices.size();
  if (total == 0) return gpu.Fill(args.counts.data, args.counts.size(), 0);
  const CornerTable table = PlaceCorners(gpu, args);

  // Until the last step, `vertices` holds the lowest corner of each corner's vertex.
  int32_t* before = gpu.Scratch<int32_t>(total + 1);
  ForEach(gpu, total + 1, [=] DETOPS_DEVICE(int64_t at) {
    const auto corner = static_cast<int32_t>(at);
    int32_t lowest = -1;
    if (at < total) {
      if (!table.IsPadding(corner))
        lowest = table.Find(corner / table.per_image, table.KeyOf(corner));
      args.vertices[at] = lowest;
    }
    before[at] = lowest == corner;
  });
  gpu.ExclusiveSum(before, total + 1);

  int32_t* firsts = gpu.Scratch<int32_t>(total);  // each vertex's lowest corner
  ForEach(gpu, total, [=] DETOPS_DEVICE(int64_t at) {
    const int64_t image = at / table.per_image, start = image * table.per_image;
    const int32_t lowest = args.vertices[at];
    const int32_t vertex = lowest < 0 ? -1 : before[lowest] - before[start];
    args.vertices[at] = vertex;
    if (lowest == at) firsts[start + vertex] = lowest;
    if (at == start) args.counts[image] = before[start + table.per_image] - before[start];
  });

  ForEachVertex(gpu, args.counts.data, args.counts.size(), table.per_image, 2 * table.corners,
                [=] DETOPS_DEVICE(int64_t image, int64_t row, int64_t link) {
                  const auto key = table.KeyOf(firsts[row]);
                  const int axis = static_cast<int>(link / 2), sign = link % 2 ? -1 : 1;
                  const int32_t found = table.Find(static_cast<int32_t>(image), [&](int k) {
                    return key(k) + sign * Step(axis, k, table.corners - 1);
                  });
                  args.neighbours[row * 2 * table.corners + link] =
                      found < 0 ? -1 : before[found] - before[image * table.per_image];
                });
}

template <typename R>
void Run(const Gpu& gpu, const LatticeBuildGrad&, const LatticeBuildGrad::Args<R>& args) {
  const Embedding<R> embedding(args.positions.shape[2]);
  const int dims = embedding.dims;
  ForEach(gpu, args.positions.size() / dims, [=] DETOPS_DEVICE(int64_t point) {
    R* position_grad = &args.positions_grad[point * dims];
    Simplex<R> simplex;
    if (Enclose(embedding, &args.positions[point * dims], simplex)) {
      embedding.PullBack(simplex, &args.grad[point * (dims + 1)], position_grad);
    } else {
      for (int k = 0; k < dims; ++k) position_grad[k] = NAN;
    }
  });
}

}  // namespace

inline namespace DETOPS_BACKEND {

template <typename R>
void BuildLattice(const Gpu& gpu, const LatticeBuild::Args<R>& args) {
  Run<R>(gpu, LatticeBuild{}, args);
}

template void BuildLattice(const Gpu&, const LatticeBuild::Args<float>&);
template void BuildLattice(const Gpu&, const LatticeBuild::Args<double>&);

}  // namespace DETOPS_BACKEND

DETOPS_KERNEL(LatticeBuild)
DETOPS_KERNEL(LatticeBuildGrad)

}  // namespace detops
