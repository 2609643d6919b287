// The GPU kernels of dense_crf. crf_cpu.cc states the plain algorithm.
//
// An update is the launches of filter_gpu.cu, after one for the softmax. Its slice also adds the
// base. DenseCrf queues one update after another, all in the same scratch memory.
#include "cc/ops/lattice/op.h"

#include "cc/gpu/scratch_pool.h"
#include "cc/ops/lattice/build.h"
#include "cc/ops/lattice/crf.h"
#include "cc/ops/lattice/gpu_table.h"

namespace detops {
namespace {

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

// Replaces each vertex's values by their product with a matrix of gains.
template <typename R>
void MixLabels(const Gpu& gpu, VertexTable<R>& table, const In<R, 2>& gains) {
  const VertexTable<R> from = table;
  const Rows<R> mixed(gpu.Scratch<R>(table.size()), table.stride);
  const int64_t labels = gains.shape[1];
  ForEachVertex(gpu, from.counts, from.batch, from.capacity(), mixed.packs(),
                [=] DETOPS_DEVICE(int64_t, int64_t row, int64_t pack) {
                  const R* values = from.rows.data + row * from.stride;
                  Pack<R> sums{};
                  for (int i = 0; i < Min<int64_t>(labels - pack * kPack, kPack); ++i) {
                    const R* own = &gains[(pack * kPack + i) * labels];
                    for (int64_t m = 0; m < labels; ++m) sums[i] += own[m] * values[m];
                  }
                  mixed.Write(row * from.stride, pack, sums);
                });
  table.rows = mixed;
}

// target = base + gains * filter(beliefs). `gains` is as DenseCrf has it for one kernel, and
// `target` must not be `base`.
template <typename T, typename Lattice, typename R = Real<T>>
void AddMessages(const Gpu& gpu, const Lattice& lattice, const Rows<const R>& beliefs,
                 const In<R, 2>& gains, const T* base, T* target) {
  const int64_t labels = gains.shape[1];
  VertexTable<R> table(gpu, lattice, labels);
  Splat(gpu, table, lattice.splat_weights.data, [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
    return beliefs.Read(point * beliefs.channels, pack);
  });
  Blur(gpu, table, false);
  const bool mixes = gains.shape[0] > 1;
  if (mixes) MixLabels(gpu, table, gains);

  const Rows<const T> bases(base, labels);
  const Rows<const R> label_gains(gains.data, labels);
  const Rows<T> updated(target, labels);
  const R* weights = lattice.slice_weights.data;
  const R gain = SliceGain<R>(table.corners - 1);
  gpu.ForEach(table.batch * table.points, updated.packs(),
              [=] DETOPS_DEVICE(int64_t point, int64_t pack) {
                const int64_t row = point * labels;
                const Pack<R> message = table.Slice(weights, point, pack);
                const Pack<R> own_gains =
                    Scaled(gain, mixes ? Pack<R>{1, 1, 1, 1} : label_gains.Read(0, pack));
                Pack<R> sum = RulesOutAll(base + row, labels) ? Pack<R>{} : bases.Read(row, pack);
                for (int i = 0; i < kPack; ++i) sum[i] += own_gains[i] * message[i];
                updated.Write(row, pack, sum);
              });
}

template <typename T>
void Run(const Gpu& gpu, const MeanFieldUpdate&, const MeanFieldUpdate::Args<T>& args) {
  const In<Real<T>, 2> gains = {args.gains.data, {1, args.gains.size()}};
  AddMessages(gpu, args, Softmax(gpu, args.logits), gains, args.base.data, args.updated.data);
}

template <typename R>
void Normalize(const Gpu& gpu, const CrfLattice<R>& lattice) {
  const R* weights = lattice.build.weights.data;
  VertexTable<R> table(gpu, lattice, 1);
  Splat(gpu, table, weights, [] DETOPS_DEVICE(int64_t, int64_t) { return Pack<R>{1}; });
  Blur(gpu, table, false);
  const R gain = SliceGain<R>(table.corners - 1);
  ForEach(gpu, table.batch * table.points, [=] DETOPS_DEVICE(int64_t point) {
    lattice.Normalize(point, gain * table.Slice(weights, point, 0)[0]);
  });
}

// The lattice itself is in the scratch memory of `gpu`.
template <typename R>
CrfLattice<R> BuildForKernel(const Gpu& gpu, ScratchPool& pool, const PixelPositions<R>& pixels,
                             Normalization normalization) {
  const Gpu reusing(pool.Recycled());
  const Dims<3> shape = pixels.shape();
  R* positions = reusing.Scratch<R>(shape[0] * shape[1] * shape[2]);
  gpu.ForEach(
      pixels.batch * pixels.height, pixels.width,
      [=] DETOPS_DEVICE(int64_t line, int64_t x) { pixels.Write(line, {x, x + 1}, positions); });
  const CrfLattice<R> lattice({positions, shape}, normalization, [&](int64_t count, auto value) {
    return gpu.Scratch<decltype(value)>(count);
  });
  BuildLattice(reusing, lattice.build);
  if (normalization != Normalization::kNone) Normalize(Gpu(pool.Recycled()), lattice);
  return lattice;
}

template <typename R>
void Run(const Gpu& gpu, const DenseCrf& op, const DenseCrf::Args<R>& args) {
  ScratchPool for_kernel(gpu), for_step(gpu);
  std::vector<CrfLattice<R>> lattices;
  for (const CrfKernel& kernel : op.Kernels()) {
    const PixelPositions<R> pixels(args, lattices.size(), kernel);
    lattices.push_back(BuildForKernel(gpu, for_kernel, pixels, kernel.normalization));
  }

  // The updates alternate between two tensors, so that a step's last one writes `refined`.
  R* const targets[] = {args.refined.data, gpu.Scratch<R>(args.refined.size())};
  const In<R, 3> unary = AsPoints(args.logits);
  for (int64_t step = 0; step < op.iterations; ++step) {
    const In<R, 3> logits = {step == 0 ? unary.data : args.refined.data, unary.shape};
    const Rows<const R> beliefs = Softmax(Gpu(for_step.Recycled()), logits);
    const R* base = unary.data;
    for (size_t k = 0; k < lattices.size(); ++k) {
      R* target = targets[(lattices.size() - 1 - k) % 2];
      AddMessages(Gpu(for_kernel.Recycled()), lattices[k], beliefs, GainsOf(args, k), base, target);
      base = target;
    }
  }
}

}  // namespace

DETOPS_KERNEL(MeanFieldUpdate)
DETOPS_KERNEL(DenseCrf)

}  // namespace detops
