// The CPU kernels that filter on a permutohedral lattice (Adams, Baek and Davis, 2010).
//
// The plain algorithm, whose three steps are in cpu_splat.h and cpu_table.h:
//
//   splat   each point adds its values, times its barycentric weights, to its simplex's corners
//   blur    along each lattice axis in turn, a vertex adds half of each of its two neighbours
//   slice   each point takes the weighted sum of its corners
//
// The steps that make it fast, with their gains on the dense CRF (docs/architecture.md has the
// method):
//
//   1. Threads splat into tables of their own, which are then added up (1.3x).
//   2. Channels are taken several vectors at a time, in registers (1.3x).
//   3. A point reads three of its corners before it writes any (1.3x).
#include "cc/ops/lattice/op.h"

#include "cc/ops/lattice/cpu_splat.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

template <typename T, typename Args, typename R = Real<T>>
VertexTable<R> BlurredValues(const Cpu& cpu, const Args& args, int64_t image, bool reverse) {
  const PointReader<T> values(args.values);
  VertexTable<R> table(cpu, args, image, args.values.shape[2]);
  Splatter<R>(cpu, {{&table, args.splat_weights.data}}).Splat([&](Range points, Vec<R>* block) {
    values.Read(points, block);
  });
  table.Blur(reverse);
  return table;
}

template <typename T, typename R = Real<T>>
void SliceValues(const Cpu& cpu, const VertexTable<R>& table, const LatticeFilter::Args<T>& args) {
  const R gain = SliceGain<R>(args.vertices.shape[2] - 1);
  ForEachPointBlock(cpu, table, [&](Range points, Vec<R>* values) {
    const int64_t size = points.size() * table.vectors();
    std::fill_n(values, size, Vec<R>{});
    table.AddSlice(points, args.slice_weights.data, values);
    for (int64_t n = 0; n < size; ++n) values[n] *= gain;
    WritePoints(args.filtered, points, values);
  });
}

template <typename T>
void Run(const Cpu& cpu, const LatticeFilter& op, const LatticeFilter::Args<T>& args) {
  const int64_t batch = args.values.shape[0], channels = args.values.shape[2];
  cpu.ForParts(batch, CostOfImage(args.vertices.shape, channels),
               [&](const Cpu& inner, int64_t image) {
                 SliceValues<T>(inner, BlurredValues<T>(inner, args, image, op.reverse), args);
               });
}

// A slice weight's gradient is the dot product of its point's gradient and its vertex's values.
template <typename T, typename R = Real<T>>
void DotWithVertices(const Cpu& cpu, const VertexTable<R>& table,
                     const LatticeFilterWeightsGrad::Args<T>& args) {
  const PointReader<T> grads(args.grad);
  const int64_t corners = args.vertices.shape[2], vectors = table.vectors();
  const R gain = SliceGain<R>(corners - 1);
  ForEachPointBlock(cpu, table, [&](Range points, Vec<R>* grad) {
    grads.Read(points, grad);
    for (int64_t point = points.begin; point < points.end; ++point, grad += vectors) {
      for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
        const Vec<R>* row = table.Row(args.vertices[n]);
        Vec<R> dot{};
        for (int64_t v = 0; v < vectors; ++v) dot = MulAdd(grad[v], row[v], dot);
        args.weights_grad[n] = gain * SumOfLanes(dot);
      }
    }
  });
}

template <typename T>
void Run(const Cpu& cpu, const LatticeFilterWeightsGrad& op,
         const LatticeFilterWeightsGrad::Args<T>& args) {
  if (args.values.size() == 0) {
    std::fill_n(args.weights_grad.data, args.weights_grad.size(), Real<T>{0});
    return;
  }
  const int64_t batch = args.values.shape[0], channels = args.values.shape[2];
  cpu.ForParts(batch, CostOfImage(args.vertices.shape, channels),
               [&](const Cpu& inner, int64_t image) {
                 DotWithVertices<T>(inner, BlurredValues<T>(inner, args, image, op.reverse), args);
               });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(LatticeFilter)
DETOPS_KERNEL(LatticeFilterWeightsGrad)

}  // namespace detops
