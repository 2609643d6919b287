#include "cc/lattice/op.h"

#include "cc/lattice/cpu_points.h"
#include "cc/lattice/cpu_table.h"

namespace detops {
namespace {

// Calls use(table) for each image, with what `fill` gives splatted and blurred.
template <typename T, typename Fill, typename Use>
void Filter(const Cpu& cpu, const LatticeOp::Lattice<T>& lattice, int64_t channels, bool reverse,
            Fill fill, Use use) {
  const Dims<3> corners = lattice.vertices.shape;
  cpu.ForParts(corners[0], corners[1] * corners[2] * RoundUp(channels, 16),
               [&](const Cpu& inner, int64_t image) {
                 VertexTable<Real<T>> table(inner, lattice, image, channels);
                 table.Splat(lattice.splat_weights.data, fill);
                 table.Blur(reverse);
                 use(table);
               });
}

template <typename T>
void Run(const Cpu& cpu, const LatticeFilter& op, const LatticeFilter::Args<T>& args) {
  using R = Real<T>;
  const PointReader<T> values(args.values);
  const R gain = SliceGain<R>(args.vertices.shape[2] - 1);
  Filter(
      cpu, args, args.values.shape[2], op.reverse,
      [&](Range points, Vec<R>* block) { values.Read(points, block); },
      [&](const VertexTable<R>& table) {
        table.Slice(args.slice_weights.data, [&](Range points, Vec<R>* block) {
          for (int64_t n = 0; n < points.size() * table.vectors(); ++n) block[n] *= gain;
          WritePoints(args.filtered, points, block);
        });
      });
}

template <typename T>
void Run(const Cpu& cpu, const MeanFieldUpdate&, const MeanFieldUpdate::Args<T>& args) {
  using R = Real<T>;
  const PointReader<T> logits(args.logits), bases(args.base);
  const int64_t labels = args.logits.shape[2];
  std::vector<R> gains(RoundUp(labels, kLanes<R>));
  for (int64_t label = 0; label < labels; ++label) {
    gains[label] = args.gains[label] * SliceGain<R>(args.vertices.shape[2] - 1);
  }
  Filter(
      cpu, args, labels, false,
      [&](Range points, Vec<R>* block) {
        logits.ReadLogits(points, block);
        Softmax<R>(block, points.size(), CeilDiv(labels, kLanes<R>));
      },
      [&](const VertexTable<R>& table) {
        table.Slice(args.slice_weights.data, [&](Range points, Vec<R>* block) {
          Vec<R>* base = block + points.size() * table.vectors();
          bases.ReadLogits(points, base);
          const int64_t vectors = table.vectors(), size = points.size() * vectors;
          for (int64_t v = 0; v < vectors; ++v) {
            const Vec<R> gain = Load(&gains[v * kLanes<R>]);
            for (int64_t n = v; n < size; n += vectors) block[n] = MulAdd(gain, block[n], base[n]);
          }
          WritePoints(args.updated, points, block);
        });
      });
}

template <typename T>
void Run(const Cpu& cpu, const LatticeFilterWeightsGrad& op,
         const LatticeFilterWeightsGrad::Args<T>& args) {
  using R = Real<T>;
  if (args.values.size() == 0) {
    std::fill_n(args.weights_grad.data, args.weights_grad.size(), R{0});
    return;
  }
  const PointReader<T> values(args.values), grads(args.grad);
  const int64_t corners = args.vertices.shape[2];
  const R gain = SliceGain<R>(corners - 1);
  Filter(
      cpu, args, args.values.shape[2], op.reverse,
      [&](Range points, Vec<R>* block) { values.Read(points, block); },
      [&](const VertexTable<R>& table) {
        table.ForAllBlocks([&](Range points, Vec<R>* grad) {
          grads.Read(points, grad);
          const int64_t vectors = table.vectors();
          for (int64_t point = points.begin; point < points.end; ++point, grad += vectors) {
            for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
              const Vec<R>* row = table.Row(args.vertices[n]);
              Vec<R> dot{};
              for (int64_t v = 0; v < vectors; ++v) dot = MulAdd(grad[v], row[v], dot);
              args.weights_grad[n] = gain * SumOfLanes(dot);
            }
          }
        });
      });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(LatticeFilter)
DETOPS_KERNEL(LatticeFilterWeightsGrad)
DETOPS_KERNEL(MeanFieldUpdate)

}  // namespace detops
