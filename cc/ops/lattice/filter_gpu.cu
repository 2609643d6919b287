// The GPU kernels that filter on a permutohedral lattice. filter_cpu.cc states the plain algorithm:
// splat, blur and slice. Here a thread handles a pack of four channels.
//
//   1. The splat adds with atomics (gpu/scatter.h). A thread takes several consecutive points, and
//      issues an atomic only when their vertex changes.
//   2. The blur is a launch for each lattice axis.
//   3. The slice is a thread for each point and pack.
#include "cc/ops/lattice/op.h"

#include "cc/ops/lattice/gpu_table.h"

namespace detops {
namespace {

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

}  // namespace

DETOPS_KERNEL(LatticeFilter)
DETOPS_KERNEL(LatticeFilterWeightsGrad)

}  // namespace detops
