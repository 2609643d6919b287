// What the CPU's and the GPU's kernels of DenseCrf share.
#pragma once

#include "cc/ops/lattice/simplex.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// Where one kernel puts the pixels: x, y and perhaps the colours, in standard deviations.
template <typename R>
struct PixelPositions {
  PixelPositions(const DenseCrf::Args<R>& args, int64_t index, CrfKernel kernel)
      : colors(args.image.data),
        stds(&args.stds[index * args.stds.shape[1]]),
        batch(args.logits.shape[0]),
        height(args.logits.shape[1]),
        width(args.logits.shape[2]),
        channels(kernel.bilateral ? args.image.shape[3] : 0) {}

  Dims<3> shape() const { return {batch, height * width, 2 + channels}; }

  // `line` is a number in [batch, height].
  DETOPS_INLINE void Write(int64_t line, Range xs, R* positions) const {
    const R y = static_cast<R>(line % height) / stds[0];
    for (int64_t x = xs.begin; x < xs.end; ++x) {
      const int64_t pixel = line * width + x;
      R* position = positions + pixel * (2 + channels);
      position[0] = static_cast<R>(x) / stds[1];
      position[1] = y;
      for (int64_t c = 0; c < channels; ++c) {
        position[2 + c] = colors[pixel * channels + c] / stds[2 + c];
      }
    }
  }

  const R *colors, *stds;
  int64_t batch, height, width, channels;
};

// One kernel's lattice, in scratch memory.
template <typename R>
struct CrfLattice : LatticeOp::Lattice<R> {
  // allocate(count, value) returns room for `count` elements of that value's type.
  template <typename Allocate>
  CrfLattice(const In<R, 3>& positions, Normalization normalization, Allocate allocate)
      : is_symmetric(normalization == Normalization::kSymmetric) {
    const Dims<3> corners = LatticeOp::CornersShape(positions.shape);
    const int64_t size = corners[0] * corners[1] * corners[2];
    const Dims<3> links = {corners[0], corners[1] * corners[2], 2 * corners[2]};
    build = {positions,
             {allocate(size, R{}), corners},
             {allocate(size, int32_t{}), corners},
             {allocate(size * links[2], int32_t{}), links},
             {allocate(corners[0], int32_t{}), {corners[0]}}};
    R* const plain = build.weights.data;
    scaled = is_symmetric || normalization == Normalization::kNone ? plain : allocate(size, R{});
    this->splat_weights = {normalization == Normalization::kBefore ? scaled : plain, corners};
    slice_weights = {normalization == Normalization::kAfter ? scaled : plain, corners};
    this->vertices = {build.vertices.data, corners};
    this->neighbours = {build.neighbours.data, links};
    this->counts = {build.counts.data, {corners[0]}};
  }

  // `mass` is the point's result when ones are filtered with the plain weights.
  DETOPS_INLINE void Normalize(int64_t point, R mass) const {
    mass += static_cast<R>(1e-20);
    const R scale = 1 / (is_symmetric ? std::sqrt(mass) : mass);
    const int64_t corners = build.weights.shape[2];
    for (int64_t n = point * corners; n < (point + 1) * corners; ++n) {
      scaled[n] = scale * build.weights[n];
    }
  }

  In<R, 3> slice_weights;
  LatticeBuild::Args<R> build;  // with the plain weights
  R* scaled;                    // the normalised weights, which may overwrite those
  bool is_symmetric;
};

// [batch, height * width, labels]
template <typename E>
View<E, 3> AsPoints(const View<E, 4>& pictures) {
  const Dims<4>& shape = pictures.shape;
  return {pictures.data, {shape[0], shape[1] * shape[2], shape[3]}};
}

// One kernel's part of `gains`.
template <typename R>
In<R, 2> GainsOf(const DenseCrf::Args<R>& args, int64_t index) {
  const Dims<3>& shape = args.gains.shape;
  return {args.gains.data + index * shape[1] * shape[2], {shape[1], shape[2]}};
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
