// The CPU kernels of dense_crf (Krähenbühl and Koltun, 2011).
//
// The plain algorithm builds and normalises a lattice for each kernel, and then repeats
//
//   logits = unary + sum over the kernels of gains * filter(softmax(logits))
//
// filter_cpu.cc describes the filter. MeanFieldUpdate is one kernel's term of one step, and
// DenseCrf is all of it. The steps that make them fast, with their gains (docs/architecture.md has
// the method):
//
//   1. A step is one pass over blocks of points. A block is sliced from every lattice, goes through
//      the softmax and is splatted again, so only the last step's logits reach memory (1.25x).
//   2. The gains are applied to the vertices, which are fewer than the points (with step 1, 2.4x
//      for a matrix of gains).
#include "cc/ops/lattice/op.h"

#include "cc/ops/lattice/build.h"
#include "cc/ops/lattice/cpu_splat.h"
#include "cc/ops/lattice/crf.h"
#include "cc/simd/exp.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// Turns a block of logits, padded with -inf, into probabilities.
template <typename R>
void TakeSoftmax(Vec<R>* block, int64_t points, int64_t vectors) {
  for (Vec<R>* row = block; row < block + points * vectors; row += vectors) {
    Vec<R> top = row[0], sum{};
    for (int64_t v = 1; v < vectors; ++v) top = Max(top, row[v]);
    top = AcrossLanes(top, Larger());
    for (int64_t v = 0; v < vectors; ++v) sum += row[v] = Exp(row[v] - top);
    const Vec<R> scale = 1 / AcrossLanes(sum, Plus());
    for (int64_t v = 0; v < vectors; ++v) row[v] *= scale;
  }
}

// Multiplies each vertex's values by `gains`, as DenseCrf has them for one kernel, and by the gain
// that a slice needs.
template <typename R>
void ApplyGains(VertexTable<R>& table, const In<R, 2>& gains) {
  const int64_t vectors = table.vectors(), labels = gains.shape[1];
  const bool mixes = gains.shape[0] > 1;
  // Row m is what label m gives to each label.
  std::vector<R> given(gains.shape[0] * vectors * kLanes<R>);
  for (int64_t m = 0; m < gains.shape[0]; ++m) {
    for (int64_t l = 0; l < labels; ++l) {
      given[m * vectors * kLanes<R> + l] =
          gains[mixes ? l * labels + m : l] * SliceGain<R>(table.corners() - 1);
    }
  }
  const auto gain = [&](int64_t m, int64_t v) {
    return Load(&given[(m * vectors + v) * kLanes<R>]);
  };
  table.ForVertices([&](int64_t begin, int64_t end) {
    std::vector<R> values(vectors * kLanes<R>);
    for (Vec<R>* row = table.Row(begin); row < table.Row(end); row += vectors) {
      if (!mixes) {
        for (int64_t v = 0; v < vectors; ++v) row[v] *= gain(0, v);
        continue;
      }
      for (int64_t v = 0; v < vectors; ++v) Store(&values[v * kLanes<R>], row[v]);
      for (int64_t v = 0; v < vectors; ++v) {
        Vec<R> sum{};
        for (int64_t m = 0; m < labels; ++m) sum = MulAdd(Broadcast(values[m]), gain(m, v), sum);
        row[v] = sum;
      }
    }
  });
}

template <typename T, typename R = Real<T>>
void UpdateImage(const Cpu& cpu, const MeanFieldUpdate::Args<T>& args, int64_t image) {
  const PointReader<T> logits(args.logits), base(args.base);
  const int64_t labels = args.logits.shape[2];
  VertexTable<R> table(cpu, args, image, labels);
  Splatter<R>(cpu, {{&table, args.splat_weights.data}}).Splat([&](Range points, Vec<R>* block) {
    logits.ReadLogits(points, block);
    TakeSoftmax<R>(block, points.size(), table.vectors());
  });
  table.Blur(false);
  ApplyGains<R>(table, {args.gains.data, {1, labels}});
  ForEachPointBlock(cpu, table, [&](Range points, Vec<R>* block) {
    base.ReadLogits(points, block);
    table.AddSlice(points, args.slice_weights.data, block);
    WritePoints(args.updated, points, block);
  });
}

template <typename T>
void Run(const Cpu& cpu, const MeanFieldUpdate&, const MeanFieldUpdate::Args<T>& args) {
  cpu.ForParts(args.logits.shape[0], CostOfImage(args.vertices.shape, args.logits.shape[2]),
               [&](const Cpu& inner, int64_t image) { UpdateImage(inner, args, image); });
}

template <typename R>
void Normalize(const Cpu& cpu, const CrfLattice<R>& lattice, int64_t image) {
  const R* weights = lattice.build.weights.data;
  VertexTable<R> table(cpu, lattice, image, 1);
  Splatter<R>(cpu, {{&table, weights}}).Splat([](Range points, Vec<R>* block) {
    std::fill_n(block, points.size(), Broadcast(R{1}));
  });
  table.Blur(false);
  const R gain = SliceGain<R>(table.corners() - 1);
  ForEachPointBlock(cpu, table, [&](Range points, Vec<R>* masses) {
    std::fill_n(masses, points.size(), Vec<R>{});
    table.AddSlice(points, weights, masses);
    for (int64_t n = 0; n < points.size(); ++n) {
      lattice.Normalize(points.begin + n, gain * masses[n][0]);
    }
  });
}

// It adds the lattice's buffers to `memory`.
template <typename R>
CrfLattice<R> BuildForKernel(const Cpu& cpu, const PixelPositions<R>& pixels,
                             Normalization normalization, std::vector<Buffer<char>>& memory) {
  const Dims<3> shape = pixels.shape();
  const Buffer<R> positions(shape[0] * shape[1] * shape[2]);
  const int64_t cost = 4 * pixels.width * shape[2];
  cpu.ForRanges(pixels.batch * pixels.height, cost, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      pixels.Write(line, {0, pixels.width}, positions.data());
    }
  });
  const auto allocate = [&](int64_t count, auto value) {
    return reinterpret_cast<decltype(value)*>(memory.emplace_back(count * sizeof value).data());
  };
  const CrfLattice<R> lattice({positions.data(), shape}, normalization, allocate);
  BuildLattice(cpu, lattice.build);
  if (normalization == Normalization::kNone) return lattice;
  cpu.ForParts(pixels.batch, CostOfImage(lattice.vertices.shape, 1),
               [&](const Cpu& inner, int64_t image) { Normalize(inner, lattice, image); });
  return lattice;
}

template <typename R>
void RefineImage(const Cpu& cpu, const DenseCrf& op, const DenseCrf::Args<R>& args,
                 const std::vector<CrfLattice<R>>& lattices, int64_t image) {
  std::vector<VertexTable<R>> tables;
  std::vector<typename Splatter<R>::Target> targets;
  tables.reserve(lattices.size());
  for (const CrfLattice<R>& lattice : lattices) {
    targets.push_back({&tables.emplace_back(cpu, lattice, image, args.logits.shape[3]),
                       lattice.splat_weights.data});
  }
  const Splatter<R> splatter(cpu, targets);
  const PointReader<R> unary(AsPoints(args.logits));
  const auto read_logits = [&](int64_t steps_taken, Range points, Vec<R>* block) {
    unary.ReadLogits(points, block);
    for (size_t k = 0; k < tables.size() && steps_taken > 0; ++k) {
      tables[k].AddSlice(points, lattices[k].slice_weights.data, block);
    }
  };

  for (int64_t step = 0; step < op.iterations; ++step) {
    splatter.Splat([&](Range points, Vec<R>* block) {
      read_logits(step, points, block);
      TakeSoftmax<R>(block, points.size(), tables[0].vectors());
    });
    for (size_t k = 0; k < tables.size(); ++k) {
      tables[k].Blur(false);
      ApplyGains(tables[k], GainsOf(args, k));
    }
  }
  ForEachPointBlock(cpu, tables[0], [&](Range points, Vec<R>* block) {
    read_logits(op.iterations, points, block);
    WritePoints(AsPoints(args.refined), points, block);
  });
}

template <typename R>
void Run(const Cpu& cpu, const DenseCrf& op, const DenseCrf::Args<R>& args) {
  std::vector<Buffer<char>> memory;
  std::vector<CrfLattice<R>> lattices;
  for (const CrfKernel& kernel : op.Kernels()) {
    const PixelPositions<R> pixels(args, lattices.size(), kernel);
    lattices.push_back(BuildForKernel(cpu, pixels, kernel.normalization, memory));
  }
  const int64_t cost = CostOfImage(lattices[0].vertices.shape, args.logits.shape[3]);
  cpu.ForParts(args.logits.shape[0], cost, [&](const Cpu& inner, int64_t image) {
    RefineImage(inner, op, args, lattices, image);
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(MeanFieldUpdate)
DETOPS_KERNEL(DenseCrf)

}  // namespace detops
