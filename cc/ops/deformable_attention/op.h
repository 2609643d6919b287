// The raw ops behind deformable_attention. Each head of each query is a weighted sum of bilinear
// samples ("points") of that head's channels, taken from the levels of a pyramid.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct DeformableAttentionBase : OpBase {
  // Float32 tells this many cells apart, so the kernels compute a cell's number in it.
  static constexpr int64_t kMaxCells = 1 << 24;

  template <typename T>
  struct Inputs {
    In<T, 4> values;           // [batch, cells, heads, depth]: the levels one after another
    In<int64_t, 2> levels;     // [points, 3]: the first cell, height and width of a point's level
    In<Real<T>, 5> locations;  // [batch, queries, heads, points, 2]: (x, y), from 0 to 1
    In<Real<T>, 4> weights;    // [batch, queries, heads, points]
  };

  const char* Function() const { return "deformable_attention"; }

  // [batch, queries, heads, depth]
  static Dims<4> AttendedShape(const Inputs<float>& inputs) {
    const Dims<4>&values = inputs.values.shape, &weights = inputs.weights.shape;
    const Dims<5>& locations = inputs.locations.shape;
    Require(values[1] <= kMaxCells, "`values` is past the limit of 2^24 cells an image: its ",
            "shape is ", values, ".");
    const int64_t batch = Either(values[0], locations[0]), heads = Either(values[2], locations[2]);
    const int64_t queries = Either(locations[1], weights[1]);
    const int64_t points = Either(inputs.levels.shape[0], locations[3]);
    RequireShape("levels", inputs.levels.shape, {points, 3}, "(points, 3)");
    RequireShape("locations", locations, {batch, queries, heads, points, 2},
                 "(batch, queries, heads, points, 2)");
    RequireShape("weights", weights, {batch, queries, heads, points},
                 "(batch, queries, heads, points)");
    return {batch, queries, heads, values[3]};
  }
};

struct DeformableAttention : DeformableAttentionBase {
  static constexpr const char* kName = "DeformableAttention";

  template <typename T>
  struct Args : Inputs<T> {
    Out<T, 4> attended;
    DETOPS_FIELDS(this->values, this->levels, this->locations, this->weights, attended)
  };

  void Infer(Args<float>& args) const { args.attended.shape = AttendedShape(args); }
};

// All three gradients, which visit the same cells.
struct DeformableAttentionGrad : DeformableAttentionBase {
  static constexpr const char* kName = "DeformableAttentionGrad";

  template <typename T>
  struct Args : Inputs<T> {
    In<T, 4> grad;
    Out<T, 4> values_grad;
    Out<Real<T>, 5> locations_grad;
    Out<Real<T>, 4> weights_grad;
    DETOPS_FIELDS(this->values, this->levels, this->locations, this->weights, grad, values_grad,
                  locations_grad, weights_grad)
  };

  void Infer(Args<float>& args) const {
    RequireShape("grad", args.grad.shape, AttendedShape(args), "(batch, queries, heads, depth)");
    args.values_grad.shape = args.values.shape;
    args.locations_grad.shape = args.locations.shape;
    args.weights_grad.shape = args.weights.shape;
  }
};

}  // namespace detops
