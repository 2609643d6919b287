// The GPU kernels that filter on a permutohedral lattice. filter_cpu.cc states the plain algorithm:
// splat, blur and slice. Here a thread handles a pack of four channels.
//
//   1. The splat adds with atomics (gpu/scatter.h). A thread takes several consecutive points, and
//      issues an atomic only when their vertex changes.
//   2. The blur is a launch for each lattice axis.
//   3. The slice is a thread for each point and pack.
#include "cc/ops/lattice/op.h"

#include "cc/gpu/scatter.h"
#include "cc/ops/lattice/gpu_vertices.h"
#include "cc/ops/lattice/simplex.h"

namespace detops {
namespace {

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

template <typename T, typename Args>
VertexTable<Real<T>> BlurredValues(const Gpu& gpu, const Args& args, bool reverse) {
  const Rows<const T> values(args.values.data, args.values.shape[2]);
  VertexTable<Real<T>> table(gpu, args, values.channels);
  Splat(gpu, table, args.splat_weights.data, [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
    return values.Read(point * values.channels, pack);
  });
  Blur(gpu, table, reverse);
  return table;
}

template <typename T>
void Run(const Gpu& gpu, const LatticeFilter& op, const LatticeFilter::Args<T>& args) {
  using R = Real<T>;
  const VertexTable<R> table = BlurredValues<T>(gpu, args, op.reverse);
  const Rows<T> filtered(args.filtered.data, args.values.shape[2]);
  const R* weights = args.slice_weights.data;
  const R gain = SliceGain<R>(table.corners - 1);
  gpu.ForEach(table.batch * table.points, filtered.packs(),
              [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
                filtered.Write(point * filtered.channels, pack,
                               Scaled(gain, table.Slice(weights, point, pack)));
              });
}

template <typename T>
void Run(const Gpu& gpu, const LatticeFilterWeightsGrad& op,
         const LatticeFilterWeightsGrad::Args<T>& args) {
  using R = Real<T>;
  R* weights_grad = args.weights_grad.data;
  if (args.values.size() == 0) return gpu.Fill(weights_grad, args.weights_grad.size(), 0);
  const VertexTable<R> table = BlurredValues<T>(gpu, args, op.reverse);
  const Rows<const T> grads(args.grad.data, args.grad.shape[2]);
  const R gain = SliceGain<R>(table.corners - 1);
  gpu.ForEach(table.batch * table.points, table.corners,
              [=] DETOPS_DEVICE(int64_t point, int64_t corner) {
                const int64_t image = point / table.points, n = point * table.corners + corner;
                R dot = 0;
                for (int64_t pack = 0; pack < grads.packs(); ++pack) {
                  dot += Dot(grads.Read(point * grads.channels, pack),
                             table.Read(image, table.vertices[n], pack));
                }
                weights_grad[n] = gain * dot;
              });
}

// A row that rules out every label says nothing, and so counts as zeros.
template <typename T>
DETOPS_DEVICE bool RulesOutAll(const T* logits, int64_t labels) {
  for (int64_t label = 0; label < labels; ++label) {
    if (Widen(logits[label]) != -INFINITY) return false;
  }
  return true;
}

template <typename T>
Rows<const Real<T>> Softmax(const Gpu& gpu, const In<T, 3>& logits) {
  using R = Real<T>;
  const int64_t points = logits.shape[0] * logits.shape[1], labels = logits.shape[2];
  const int64_t stride = RoundUp(labels, kPack);
  const Rows<R> result(gpu.Scratch<R>(points * stride), stride);
  ForEach(gpu, points, [=] DETOPS_DEVICE(int64_t point) {
    const T* row = &logits[point * labels];
    const bool uniform = RulesOutAll(row, labels);
    const auto logit = [&](int64_t label) { return uniform ? R{0} : Widen(row[label]); };
    R top = logit(0), sum = 0;
    for (int64_t label = 1; label < labels; ++label) top = Max(top, logit(label));
    for (int64_t label = 0; label < labels; ++label) sum += std::exp(logit(label) - top);
    const R scale = 1 / sum;
    for (int64_t pack = 0; pack < result.packs(); ++pack) {
      Pack<R> shares{};
      for (int i = 0; i < kPack; ++i) {
        if (pack * kPack + i < labels) shares[i] = scale * std::exp(logit(pack * kPack + i) - top);
      }
      result.Write(point * stride, pack, shares);
    }
  });
  return {result.data, stride};
}

template <typename T>
void Run(const Gpu& gpu, const MeanFieldUpdate&, const MeanFieldUpdate::Args<T>& args) {
  using R = Real<T>;
  const int64_t labels = args.logits.shape[2];
  const Rows<const R> beliefs = Softmax(gpu, args.logits);
  VertexTable<R> blurred(gpu, args, labels);
  Splat(gpu, blurred, args.splat_weights.data, [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
    return beliefs.Read(point * beliefs.channels, pack);
  });
  Blur(gpu, blurred, false);

  const Rows<const T> bases(args.base.data, labels);
  const Rows<const R> gains(args.gains.data, labels);
  const Rows<T> updated(args.updated.data, labels);
  const R* weights = args.slice_weights.data;
  const R gain = SliceGain<R>(blurred.corners - 1);
  gpu.ForEach(blurred.batch * blurred.points, updated.packs(),
              [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
                const int64_t row = point * labels;
                const Pack<R> message = blurred.Slice(weights, point, pack);
                const Pack<R> own_gains = Scaled(gain, gains.Read(0, pack));
                Pack<R> sum =
                    RulesOutAll(bases.data + row, labels) ? Pack<R>{} : bases.Read(row, pack);
                for (int i = 0; i < kPack; ++i) sum[i] += own_gains[i] * message[i];
                updated.Write(row, pack, sum);
              });
}

}  // namespace

DETOPS_KERNEL(LatticeFilter)
DETOPS_KERNEL(LatticeFilterWeightsGrad)
DETOPS_KERNEL(MeanFieldUpdate)

}  // namespace detops
