#include "cc/lattice/op.h"

#include "cc/lattice/cpu_table.h"
#include "cc/simd/exp.h"

namespace detops {
namespace {

// Moves the rows of a [batch, points, channels] tensor into blocks of whole vectors.
template <typename T>
class PointReader {
 public:
  using R = Real<T>;

  explicit PointReader(const In<T, 3>& view)
      : reader_(view), channels_(view.shape[2]), vectors_(CeilDiv(channels_, kLanes<R>)) {}

  void Read(Range points, Vec<R>* block, R padding = 0) const {
    const int64_t channels = channels_, last = vectors_ - 1;
    for (int64_t point = points.begin; point < points.end; ++point) {
      for (int64_t v = 0; v < last; ++v)
        *block++ = reader_.Vector(point * channels + v * kLanes<R>);
      *block++ = KeepFirst(reader_.Vector(point * channels + last * kLanes<R>),
                           channels - last * kLanes<R>, padding);
    }
  }

  // A row that rules out every label says nothing, and so counts as zeros.
  void ReadLogits(Range points, Vec<R>* block) const {
    Read(points, block, -INFINITY);
    for (int64_t n = 0; n < points.size(); ++n) {
      R* row = reinterpret_cast<R*>(block + n * vectors_);
      if (row[0] != -INFINITY) continue;
      if (std::count(row, row + channels_, -INFINITY) == channels_)
        std::fill_n(row, channels_, R{0});
    }
  }

  // In separate loops over the block, the rows' long chains of operations overlap.
  void ReadSoftmax(Range points, Vec<R>* block) const {
    ReadLogits(points, block);
    const int64_t vectors = vectors_;
    Vec<R>* const end = block + points.size() * vectors;
    for (Vec<R>* row = block; row < end; row += vectors) {
      Vec<R> top = row[0];
      for (int64_t v = 1; v < vectors; ++v) top = Max(top, row[v]);
      top = AcrossLanes(top, Larger());
      for (int64_t v = 0; v < vectors; ++v) row[v] -= top;
    }
    for (Vec<R>* at = block; at < end; ++at) *at = Exp(*at);
    for (Vec<R>* row = block; row < end; row += vectors) {
      Vec<R> sum = row[0];
      for (int64_t v = 1; v < vectors; ++v) sum += row[v];
      const Vec<R> scale = 1 / AcrossLanes(sum, Plus());
      for (int64_t v = 0; v < vectors; ++v) row[v] *= scale;
    }
  }

 private:
  Reader<T> reader_;
  int64_t channels_, vectors_;
};

// Writes value(index into the block, vector of the row) to the rows of `points`.
template <typename T, typename Value>
DETOPS_INLINE void WriteRows(Out<T, 3> target, Range points, Value value) {
  constexpr int kStep = kLanes<Real<T>>;
  const int64_t channels = target.shape[2], end = points.end * channels;
  for (int64_t row = points.begin * channels, index = 0; row < end; row += channels) {
    // A whole vector may spill into later rows of these points, which are written after it.
    for (int64_t c = 0, v = 0; c < channels; c += kStep, ++v, ++index) {
      StoreFirst(&target[row + c], value(index, v), end - row - c);
    }
  }
}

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
        table.Slice(args.slice_weights.data, [&](Range points, const Vec<R>* block) {
          WriteRows(args.filtered, points,
                    [=](int64_t index, int64_t) { return gain * block[index]; });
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
      [&](Range points, Vec<R>* block) { logits.ReadSoftmax(points, block); },
      [&](const VertexTable<R>& table) {
        table.Slice(args.slice_weights.data, [&](Range points, Vec<R>* block) {
          Vec<R>* base = block + points.size() * table.vectors();
          bases.ReadLogits(points, base);
          WriteRows(args.updated, points, [=, gain = gains.data()](int64_t index, int64_t v) {
            return MulAdd(Load(gain + v * kLanes<R>), block[index], base[index]);
          });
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
