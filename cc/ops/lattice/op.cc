#include "cc/ops/lattice/op.h"

#include <sstream>

namespace detops {
namespace {

// Vertex numbers are int32, and the GPU numbers a whole batch's corners in one scan.
void RequireIndexable(const Dims<3>& corners) {
  double count = 1;
  for (int64_t size : corners.sizes) count *= size > 0 ? static_cast<double>(size) : 1;
  Require(count < INT32_MAX, "the lattice is past the limit of 2^31 - 2 corners in all: ",
          "(batch, points, dimensions + 1) of `positions` is ", corners, ".");
}

CrfKernel ParseKernel(const std::string& words) {
  constexpr const char* kNormalizations[] = {" none", " after", " before", " symmetric"};
  for (bool bilateral : {false, true}) {
    for (int n = 0; n < 4; ++n) {
      if (words == Concat(bilateral ? "bilateral" : "spatial", kNormalizations[n])) {
        return {bilateral, static_cast<Normalization>(n)};
      }
    }
  }
  Refuse("each of `kernels` must be spatial or bilateral, followed by none, after, before or ",
         "symmetric, but one is \"", words, "\".");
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

std::vector<CrfKernel> DenseCrf::Kernels() const {
  std::vector<CrfKernel> parsed;
  std::istringstream list(kernels + ",");
  for (std::string words; std::getline(list, words, ',');) parsed.push_back(ParseKernel(words));
  return parsed;
}

void DenseCrf::Infer(Args<float>& args) const {
  RequireBetween("iterations", iterations, 1, INT32_MAX);
  const Dims<4>& logits = args.logits.shape;
  const int64_t channels = args.image.shape[3], labels = logits[3];
  const int64_t dims = Known(channels) ? 2 + channels : kUnknown;
  const std::vector<CrfKernel> parsed = Kernels();
  for (const CrfKernel& kernel : parsed) {
    CornersShape({logits[0], Times(logits[1], logits[2]), kernel.bilateral ? dims : 2});
    if (!kernel.bilateral && channels <= 0) continue;
    RequireShape("image", args.image.shape, {logits[0], logits[1], logits[2], channels},
                 "(batch, height, width, channels)");
  }
  const auto count = static_cast<int64_t>(parsed.size());
  RequireShape("stds", args.stds.shape, {count, dims}, "(kernels, 2 + channels)");
  RequireShape("gains", args.gains.shape, {count, args.gains.shape[1] == 1 ? 1 : labels, labels},
               "(kernels, 1 or labels, labels)");
  args.refined.shape = logits;
}

}  // namespace detops
