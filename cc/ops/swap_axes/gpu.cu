// The GPU kernel of SwapAxes: swapped[b, col, row] = values[b, row, col].
#include "cc/ops/swap_axes/op.h"

#include "cc/ops/swap_axes/gpu_transpose.h"

namespace detops {
namespace {

template <typename T>
void Run(const Gpu& gpu, const SwapAxes&, const SwapAxes::Args<T>& args) {
  TransposeMatrices(gpu, args);
}

}  // namespace

DETOPS_KERNEL(SwapAxes)

}  // namespace detops
