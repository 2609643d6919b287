// The CPU kernel that builds a permutohedral lattice, and its gradient.
//
// The plain algorithm: for each point, find the simplex around it and the point's barycentric
// weights (simplex.h). Number the simplex's corners with a hash table of vertices. Then look up
// each vertex's two neighbours along every lattice axis.
//
// Simplices are found for a vector of points at a time. The other steps, with their gains on one
// permutohedral_filter of the dense CRF's photograph (docs/architecture.md has the method):
//
//   1. Each thread numbers the vertices of a range of points, and the tables are merged (1.3x).
//   2. A vertex's coordinates are packed into as few words as their range allows (1.2x).
#include "cc/ops/lattice/op.h"

#include "cc/ops/lattice/build.h"
#include "cc/ops/lattice/cpu_vertex_set.h"
#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Reads `count` rows of `width` elements, a row to a lane.
template <typename R>
DETOPS_INLINE void LoadColumns(const R* rows, int width, int count, Vec<R>* columns) {
  for (int k = 0; k < width; ++k) {
    Vec<R> column{};
    for (int lane = 0; lane < kLanes<R>; ++lane)
      column[lane] = rows[Min(lane, count - 1) * width + k];
    columns[k] = column;
  }
}

template <typename R>
DETOPS_INLINE void StoreColumns(const Vec<R>* columns, int width, int count, R* rows) {
  for (int lane = 0; lane < count; ++lane) {
    for (int k = 0; k < width; ++k) rows[lane * width + k] = columns[k][lane];
  }
}

template <typename R>
[[noreturn]] void RefusePosition(const In<R, 3>& positions) {
  const int64_t dims = positions.shape[2];
  const R* bad = std::find_if(positions.data, positions.data + positions.size(),
                              [](R value) { return !InRange(value); });
  const int64_t point = (bad - positions.data) / dims;
  Refuse("`positions` row ", point % positions.shape[1], " of image ", point / positions.shape[1],
         " must be finite and within the limit of -", kMaxPosition, " to ", kMaxPosition,
         ", but it is ", Listed<R>{&positions[point * dims], static_cast<int>(dims)},
         ". Positions are measured in standard deviations: is one of those too small? ",
         "In dense_crf, they are the pixels' places and the colours of `image`.");
}

// The greatest magnitude of a position.
template <typename R>
R CheckedLargest(const In<R, 3>& positions) {
  // Without their signs, floats are in the order of their bits, and NaN comes last.
  IntLike<R> bits = 0;
  for (int64_t n = 0; n < positions.size(); ++n) {
    bits = Max(bits, BitCast<IntLike<R>>(positions[n]) & std::numeric_limits<IntLike<R>>::max());
  }
  if (!InRange(BitCast<R>(bits))) RefusePosition(positions);
  return BitCast<R>(bits);
}

// The simplices around `count` points from `first` on, a point to a lane.
template <typename R>
DETOPS_INLINE void FindSimplices(const Embedding<R>& embedding, const In<R, 3>& positions,
                                 int64_t first, int count, Simplex<Vec<R>>& simplex) {
  Vec<R> columns[kMaxLatticeDims];
  LoadColumns(&positions[first * embedding.dims], embedding.dims, count, columns);
  embedding.Enclose(columns, simplex);
}

// Writes the weights of `points`, and their vertices as numbered in the returned set.
template <int kWidth, typename R>
VertexSet<kWidth> NumberVertices(const LatticeBuild::Args<R>& args, Packing packing, Range points) {
  using Ints = typename VectorOf<int32_t, kLanes<R> * sizeof(int32_t)>::Type;
  using Fields = typename VectorOf<uint32_t, sizeof(Ints)>::Type;
  const Embedding<R> embedding(args.positions.shape[2]);
  const int dims = embedding.dims, corners = dims + 1;
  VertexSet<kWidth> set;
  for (int64_t point = points.begin; point < points.end; point += kLanes<R>) {
    const int count = static_cast<int>(Min<int64_t>(kLanes<R>, points.end - point));
    Simplex<Vec<R>> simplex;
    FindSimplices(embedding, args.positions, point, count, simplex);
    StoreColumns(simplex.weight, corners, count, &args.weights[point * corners]);
    Fields fields[kMaxCorners][kWidth];
    std::memset(fields, 0, corners * sizeof fields[0]);
    for (int k = 0; k < dims; ++k) {
      const Ints base = __builtin_convertvector(simplex.base[k], Ints);
      const Ints rank = __builtin_convertvector(simplex.rank[k], Ints);
      const int field = packing.FieldOf(k), shift = packing.ShiftOf(k);
      for (int corner = 0; corner < corners; ++corner) {
        fields[corner][field] += BitCast<Fields>(Coordinate(base, rank, corner, dims)) << shift;
      }
    }
    int32_t* vertices = &args.vertices[point * corners];
    for (int lane = 0; lane < count; ++lane) {
      for (int corner = 0; corner < corners; ++corner) {
        Key<kWidth> key;
        for (int field = 0; field < kWidth; ++field)
          key.fields[field] = fields[corner][field][lane];
        *vertices++ = set.Insert(key);
      }
    }
  }
  return set;
}

template <int kWidth>
void LinkNeighbours(const Cpu& cpu, const VertexSet<kWidth>& set, Packing packing, int dims,
                    int32_t* neighbours) {
  const int64_t row = 2 * (dims + 1);
  std::fill_n(neighbours, set.size() * row, -1);
  cpu.ForRanges(set.size(), 32 * row, [&](int64_t begin, int64_t end) {
    for (int axis = 0; axis <= dims; ++axis) {
      Key<kWidth> step = {};
      for (int k = 0; k < dims; ++k) {
        step.fields[packing.FieldOf(k)] += static_cast<uint32_t>(Step(axis, k, dims))
                                           << packing.ShiftOf(k);
      }
      for (int64_t vertex = begin; vertex < end; ++vertex) {
        Key<kWidth> key = set[vertex];
        for (int field = 0; field < kWidth; ++field) key.fields[field] += step.fields[field];
        const int32_t next = set.Find(key);
        if (next < 0) continue;
        neighbours[vertex * row + 2 * axis] = next;
        neighbours[next * row + 2 * axis + 1] = static_cast<int32_t>(vertex);
      }
    }
  });
}

// Each thread numbers the vertices of a run of points. Merging the runs in order gives the numbers
// that one thread would have given.
template <int kWidth, typename R>
void Build(const Cpu& cpu, const LatticeBuild::Args<R>& args, Packing packing, int64_t image) {
  const int64_t points = args.positions.shape[1], corners = args.vertices.shape[2];
  const int64_t runs = Clamp<int64_t>(points / kLeastPointsPerTask, 1, cpu.threads());
  const auto run_of = [&](int64_t run) {
    return Range{image * points + points * run / runs, image * points + points * (run + 1) / runs};
  };
  std::vector<VertexSet<kWidth>> sets(runs);
  cpu.ForEach(runs,
              [&](int64_t run) { sets[run] = NumberVertices<kWidth>(args, packing, run_of(run)); });

  VertexSet<kWidth>& all = sets[0];
  for (int64_t run = 1; run < runs; ++run) {
    std::vector<int32_t> numbers(sets[run].size());
    for (int32_t own = 0; own < sets[run].size(); ++own) numbers[own] = all.Insert(sets[run][own]);
    int32_t* vertices = &args.vertices[run_of(run).begin * corners];
    cpu.ForRanges(run_of(run).size() * corners, 2, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) vertices[n] = numbers[vertices[n]];
    });
  }
  args.counts[image] = all.size();
  LinkNeighbours(cpu, all, packing, static_cast<int>(corners - 1),
                 args.neighbours.data + image * points * corners * 2 * corners);
}

template <typename R>
void Run(const Cpu& cpu, const LatticeBuild&, const LatticeBuild::Args<R>& args) {
  BuildLattice(cpu, args);
}

template <typename R>
void Run(const Cpu& cpu, const LatticeBuildGrad&, const LatticeBuildGrad::Args<R>& args) {
  const Embedding<R> embedding(args.positions.shape[2]);
  const int dims = embedding.dims, corners = dims + 1;
  CheckedLargest(args.positions);
  const int64_t points = args.positions.size() / dims;
  cpu.ForRanges(points, 8 * corners * corners, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; point += kLanes<R>) {
      const int count = static_cast<int>(Min<int64_t>(kLanes<R>, end - point));
      Simplex<Vec<R>> simplex;
      FindSimplices(embedding, args.positions, point, count, simplex);
      Vec<R> weight_grad[kMaxCorners], position_grad[kMaxLatticeDims];
      LoadColumns(&args.grad[point * corners], corners, count, weight_grad);
      embedding.PullBack(simplex, weight_grad, position_grad);
      StoreColumns(position_grad, dims, count, &args.positions_grad[point * dims]);
    }
  });
}

}  // namespace

template <typename R>
void BuildLattice(const Cpu& cpu, const LatticeBuild::Args<R>& args) {
  const Embedding<R> embedding(args.positions.shape[2]);
  const Packing packing(embedding.dims, embedding.Reach(CheckedLargest(args.positions)));
  const int fields = packing.fields();
  if (fields < embedding.dims) RecordUse(FastPath::kPackedKeys);
  const auto build = fields <= 2   ? Build<2, R>
                     : fields <= 6 ? Build<6, R>
                                   : Build<kMaxLatticeDims, R>;
  cpu.ForParts(args.positions.shape[0], 64 * args.positions.shape[1] * (embedding.dims + 1),
               [&](const Cpu& inner, int64_t image) { build(inner, args, packing, image); });
}

template void BuildLattice(const Cpu&, const LatticeBuild::Args<float>&);
#if DETOPS_FLOAT64
template void BuildLattice(const Cpu&, const LatticeBuild::Args<double>&);
#endif

}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(LatticeBuild)
DETOPS_KERNEL(LatticeBuildGrad)

}  // namespace detops
