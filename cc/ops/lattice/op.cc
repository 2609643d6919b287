#include "cc/ops/lattice/op.h"

namespace detops {
namespace {

// Vertex numbers are int32, and the GPU numbers a whole batch's corners in one scan.
void RequireIndexable(const Dims<3>& corners) {
  double count = 1;
  for (int64_t size : corners.sizes) count *= size > 0 ? static_cast<double>(size) : 1;
  Require(count < INT32_MAX, "the lattice is past the limit of 2^31 - 2 corners in all: ",
          "(batch, points, dimensions + 1) of `positions` is ", corners, ".");
}

}  // namespace

Dims<3> LatticeOp::CornersShape(const Dims<3>& positions) {
  const int64_t dims = positions[2];
  Require(dims != 0 && dims <= kMaxLatticeDims, "`positions` must have from 1 to the limit of ",
          kMaxLatticeDims, " dimensions on its last axis, but it has ", dims, ".");
  const Dims<3> corners = {positions[0], positions[1], Known(dims) ? dims + 1 : kUnknown};
  RequireIndexable(corners);
  return corners;
}

Dims<3> LatticeOp::CornersShape(const char* name, const Dims<3>& values,
                                const Lattice<float>& lattice) {
  const Dims<3>& corners = lattice.vertices.shape;
  Require(!Known(corners[2]) || (2 <= corners[2] && corners[2] <= kMaxLatticeDims + 1),
          "`vertices` must have from 2 to ", kMaxLatticeDims + 1, " corners, but its shape is ",
          corners, ".");
  RequireIndexable(corners);
  Require(Agree(values[0], corners[0]) && Agree(values[1], corners[1]), "`", name,
          "` has (batch, points) = ", Dims<2>{values[0], values[1]}, ", but `positions` has ",
          Dims<2>{corners[0], corners[1]}, ".");
  RequireCorners("splat_weights", lattice.splat_weights.shape, corners);
  RequireShape("neighbours", lattice.neighbours.shape,
               {corners[0], Times(corners[1], corners[2]), Times(2, corners[2])},
               "(batch, points x corners, 2 x corners)");
  RequireShape("counts", lattice.counts.shape, {corners[0]}, "(batch,)");
  return corners;
}

}  // namespace detops
