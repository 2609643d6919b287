// The raw ops behind permutohedral_filter and dense_crf: the permutohedral lattice (Adams, Baek and
// Davis, 2010), which is built once and filtered many times.
//
// A point in d dimensions lies in a simplex with d + 1 corners. Each image has its own lattice,
// whose vertices are numbered in the order in which the points first touch them, on every backend.
#pragma once

#include <string>

#include "cc/core/op.h"

namespace detops {

constexpr int kMaxLatticeDims = 16;
// Up to here a lattice coordinate is an exact float32 integer in any number of dimensions.
constexpr float kMaxPosition = 262144;

struct LatticeOp : OpBase {
  const char* Function() const { return "permutohedral_filter"; }

  template <typename T>
  struct Lattice {
    // [batch, points, corners]. Scaling a point's weights normalises the filter.
    In<Real<T>, 3> splat_weights;
    In<int32_t, 3> vertices;  // [batch, points, corners]
    // [batch, points * corners, 2 * corners]: a vertex's next and previous vertex along each
    // lattice axis, or -1. Sized for the worst case; rows past `counts` are never written or read.
    In<int32_t, 3> neighbours;
    In<int32_t, 1> counts;  // [batch]: vertices in use
  };

  // Returns [batch, points, corners].
  static Dims<3> CornersShape(const Dims<3>& positions);
  static Dims<3> CornersShape(const char* name, const Dims<3>& values,
                              const Lattice<float>& lattice);
  static void RequireCorners(const char* name, const Dims<3>& shape, const Dims<3>& corners) {
    RequireShape(name, shape, corners, "(batch, points, corners)");
  }
};

struct LatticeBuild : LatticeOp {
  static constexpr const char* kName = "LatticeBuild";
  static constexpr bool kTakesHalf = false;  // positions are never narrower than float32

  template <typename T>
  struct Args {
    In<T, 3> positions;  // [batch, points, d], in standard deviations
    Out<T, 3> weights;   // barycentric
    Out<int32_t, 3> vertices;
    Out<int32_t, 3> neighbours;
    Out<int32_t, 1> counts;
    DETOPS_FIELDS(positions, weights, vertices, neighbours, counts)
  };

  void Infer(Args<float>& args) const {
    const Dims<3> corners = CornersShape(args.positions.shape);
    args.weights.shape = args.vertices.shape = corners;
    args.neighbours.shape = {corners[0], Times(corners[1], corners[2]), Times(2, corners[2])};
    args.counts.shape = {corners[0]};
  }
};

// From the gradient of LatticeBuild's `weights` to that of its `positions`.
struct LatticeBuildGrad : LatticeOp {
  static constexpr const char* kName = "LatticeBuildGrad";
  static constexpr bool kTakesHalf = false;

  template <typename T>
  struct Args {
    In<T, 3> positions;
    In<T, 3> grad;
    Out<T, 3> positions_grad;
    DETOPS_FIELDS(positions, grad, positions_grad)
  };

  void Infer(Args<float>& args) const {
    RequireCorners("grad", args.grad.shape, CornersShape(args.positions.shape));
    args.positions_grad.shape = args.positions.shape;
  }
};

// Splats, blurs and slices. Its transpose swaps the two weights and flips `reverse`.
struct LatticeFilter : LatticeOp {
  static constexpr const char* kName = "LatticeFilter";

  bool reverse = false;  // blur the last axis first
  DETOPS_FIELDS(reverse)

  template <typename T>
  struct Args : Lattice<T> {
    In<T, 3> values;  // [batch, points, channels]
    In<Real<T>, 3> slice_weights;
    Out<T, 3> filtered;
    DETOPS_FIELDS(values, this->splat_weights, slice_weights, this->vertices, this->neighbours,
                  this->counts, filtered)
  };

  void Infer(Args<float>& args) const {
    RequireCorners("slice_weights", args.slice_weights.shape,
                   CornersShape("values", args.values.shape, args));
    args.filtered.shape = args.values.shape;
  }
};

// The gradient of LatticeFilter's `slice_weights`; on the transposed filter, of `splat_weights`.
struct LatticeFilterWeightsGrad : LatticeOp {
  static constexpr const char* kName = "LatticeFilterWeightsGrad";

  bool reverse = false;
  DETOPS_FIELDS(reverse)

  template <typename T>
  struct Args : Lattice<T> {
    In<T, 3> values;
    In<T, 3> grad;
    Out<Real<T>, 3> weights_grad;
    DETOPS_FIELDS(values, grad, this->splat_weights, this->vertices, this->neighbours, this->counts,
                  weights_grad)
  };

  void Infer(Args<float>& args) const {
    args.weights_grad.shape = CornersShape("values", args.values.shape, args);
    RequireShape("grad", args.grad.shape, args.values.shape, "(batch, points, channels)");
  }
};

// One kernel's part of a dense CRF step: base + gains * LatticeFilter(softmax(logits)), without
// the passes over memory in between. A row of `logits` or `base` that is all -inf counts as zeros.
struct MeanFieldUpdate : LatticeOp {
  static constexpr const char* kName = "MeanFieldUpdate";

  template <typename T>
  struct Args : Lattice<T> {
    In<T, 3> logits;       // [batch, points, labels]
    In<T, 3> base;         // [batch, points, labels]
    In<Real<T>, 1> gains;  // [labels]
    In<Real<T>, 3> slice_weights;
    Out<T, 3> updated;
    DETOPS_FIELDS(logits, base, gains, this->splat_weights, slice_weights, this->vertices,
                  this->neighbours, this->counts, updated)
  };

  const char* Function() const { return "dense_crf"; }

  void Infer(Args<float>& args) const {
    const Dims<3>& logits = args.logits.shape;
    RequireCorners("slice_weights", args.slice_weights.shape, CornersShape("logits", logits, args));
    RequireShape("base", args.base.shape, logits, "(batch, points, labels)");
    RequireShape("gains", args.gains.shape, {logits[2]}, "(labels,)");
    args.updated.shape = logits;
  }
};

enum class Normalization { kNone, kAfter, kBefore, kSymmetric };

struct CrfKernel {
  bool bilateral;  // whether it sees colours, and not only places
  Normalization normalization;
};

// The whole of a dense CRF on pictures: each kernel's LatticeBuild, and then `iterations` times its
// MeanFieldUpdate. It has no gradient op, and is differentiated through those.
struct DenseCrf : LatticeOp {
  static constexpr const char* kName = "DenseCrf";
  static constexpr bool kTakesHalf = false;

  // Separated by commas. Each is "spatial" or "bilateral", a space, and "none", "after", "before"
  // or "symmetric".
  std::string kernels = "spatial symmetric";
  int64_t iterations = 1;
  DETOPS_FIELDS(kernels, iterations)

  template <typename T>
  struct Args {
    In<T, 4> logits;  // [batch, height, width, labels]
    In<T, 4> image;   // [batch, height, width, channels], or without channels
    In<T, 2> stds;    // [kernels, 2 + channels]: y, x and then the colours
    // [kernels, 1, labels] scales each label's message. In [kernels, labels, labels], entry
    // [k, l, m] is how much of label m's message goes to label l.
    In<T, 3> gains;
    Out<T, 4> refined;
    DETOPS_FIELDS(logits, image, stds, gains, refined)
  };

  const char* Function() const { return "dense_crf"; }
  std::vector<CrfKernel> Kernels() const;
  void Infer(Args<float>& args) const;
};

}  // namespace detops
