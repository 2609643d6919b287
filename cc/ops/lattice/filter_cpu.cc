// The CPU kernels that filter on a permutohedral lattice (Adams, Baek and Davis, 2010).
//
// The plain algorithm, whose three steps are in cpu_table.h:
//
//   splat   each point adds its values, times its barycentric weights, to its simplex's corners
//   blur    along each lattice axis in turn, a vertex adds half of each of its two neighbours
//   slice   each point takes the weighted sum of its corners
//
// MeanFieldUpdate is base + gains * filter(softmax(logits)). It takes the softmax while it splats
// and adds the base while it slices, which saves their memory. The other steps, with their gains on
// the dense CRF (docs/architecture.md has the method):
//
//   1. Threads splat into tables of their own, which are then added up (1.4x).
//   2. Channels are taken several vectors at a time, in registers (1.25x).
#include "cc/ops/lattice/op.h"

#include "cc/ops/lattice/cpu_table.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// For Cpu::ForParts.
int64_t CostOfImage(const Dims<3>& corners, int64_t channels) {
  return corners[1] * corners[2] * RoundUp(channels, 16);
}

// Block `n` of an image's points.
Range BlockOf(Range points, int64_t n) {
  const int64_t first = points.begin + n * kBlockPoints;
  return {first, Min(first + kBlockPoints, points.end)};
}

// Calls task(begin, end) on ranges of such blocks, in parallel.
template <typename R>
void ForBlockRanges(const Cpu& cpu, const VertexTable<R>& table,
                    const std::function<void(int64_t, int64_t)>& task) {
  cpu.ForRanges(CeilDiv(table.points().size(), kBlockPoints), kBlockPoints * table.cost_per_point(),
                task);
}

template <typename T, typename R = Real<T>>
void SliceValues(const Cpu& cpu, const VertexTable<R>& table, const LatticeFilter::Args<T>& args) {
  const R gain = SliceGain<R>(args.vertices.shape[2] - 1);
  ForBlockRanges(cpu, table, [&](int64_t begin, int64_t end) {
    const Buffer<Vec<R>> values = NewPointBlock<R>(table.vectors());
    for (int64_t block = begin; block < end; ++block) {
      const Range points = BlockOf(table.points(), block);
      table.Slice(points, args.slice_weights.data, values.data());
      for (int64_t n = 0; n < points.size() * table.vectors(); ++n) values[n] *= gain;
      WritePoints(args.filtered, points, values.data());
    }
    EndStreams();
  });
}

template <typename T>
void Run(const Cpu& cpu, const LatticeFilter& op, const LatticeFilter::Args<T>& args) {
  const int64_t batch = args.values.shape[0], channels = args.values.shape[2];
  cpu.ForParts(batch, CostOfImage(args.vertices.shape, channels),
               [&](const Cpu& inner, int64_t image) {
                 VertexTable<Real<T>> table(inner, args, image, channels);
                 table.Splat(args.splat_weights.data, PointReader<T>(args.values));
                 table.Blur(op.reverse);
                 SliceValues<T>(inner, table, args);
               });
}

template <typename T, typename R = Real<T>>
void SliceOntoBase(const Cpu& cpu, const VertexTable<R>& table,
                   const MeanFieldUpdate::Args<T>& args) {
  const PointReader<T> bases(args.base);
  const int64_t vectors = table.vectors();
  std::vector<R> gains(vectors * kLanes<R>);
  for (int64_t label = 0; label < args.gains.size(); ++label) {
    gains[label] = args.gains[label] * SliceGain<R>(args.vertices.shape[2] - 1);
  }
  ForBlockRanges(cpu, table, [&](int64_t begin, int64_t end) {
    const Buffer<Vec<R>> value_block = NewPointBlock<R>(vectors),
                         base_block = NewPointBlock<R>(vectors);
    Vec<R>*const values = value_block.data(), *const base = base_block.data();
    for (int64_t block = begin; block < end; ++block) {
      const Range points = BlockOf(table.points(), block);
      table.Slice(points, args.slice_weights.data, values);
      bases.ReadLogits(points, base);
      const int64_t step = vectors, size = points.size() * step;
      for (int64_t v = 0; v < step; ++v) {
        const Vec<R> gain = Load(&gains[v * kLanes<R>]);
        for (int64_t n = v; n < size; n += step) values[n] = MulAdd(gain, values[n], base[n]);
      }
      WritePoints(args.updated, points, values);
    }
    EndStreams();
  });
}

template <typename T>
void Run(const Cpu& cpu, const MeanFieldUpdate&, const MeanFieldUpdate::Args<T>& args) {
  const int64_t batch = args.logits.shape[0], labels = args.logits.shape[2];
  cpu.ForParts(batch, CostOfImage(args.vertices.shape, labels),
               [&](const Cpu& inner, int64_t image) {
                 VertexTable<Real<T>> table(inner, args, image, labels);
                 table.Splat(args.splat_weights.data, SoftmaxReader<T>(args.logits));
                 table.Blur(false);
                 SliceOntoBase<T>(inner, table, args);
               });
}

// A slice weight's gradient is the dot product of its point's gradient and its vertex's values.
template <typename T, typename R = Real<T>>
void DotWithVertices(const Cpu& cpu, const VertexTable<R>& table,
                     const LatticeFilterWeightsGrad::Args<T>& args) {
  const PointReader<T> grads(args.grad);
  const int64_t corners = args.vertices.shape[2], vectors = table.vectors();
  const R gain = SliceGain<R>(corners - 1);
  ForBlockRanges(cpu, table, [&](int64_t begin, int64_t end) {
    const Buffer<Vec<R>> grad_block = NewPointBlock<R>(vectors);
    for (int64_t block = begin; block < end; ++block) {
      const Range points = BlockOf(table.points(), block);
      grads.Read(points, grad_block.data());
      const Vec<R>* grad = grad_block.data();
      for (int64_t point = points.begin; point < points.end; ++point, grad += vectors) {
        for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
          const Vec<R>* row = table.Row(args.vertices[n]);
          Vec<R> dot{};
          for (int64_t v = 0; v < vectors; ++v) dot = MulAdd(grad[v], row[v], dot);
          args.weights_grad[n] = gain * SumOfLanes(dot);
        }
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
                 VertexTable<Real<T>> table(inner, args, image, channels);
                 table.Splat(args.splat_weights.data, PointReader<T>(args.values));
                 table.Blur(op.reverse);
                 DotWithVertices<T>(inner, table, args);
               });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(LatticeFilter)
DETOPS_KERNEL(LatticeFilterWeightsGrad)
DETOPS_KERNEL(MeanFieldUpdate)

}  // namespace detops
