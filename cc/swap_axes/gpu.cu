#include "cc/swap_axes/op.h"

#include "cc/gpu/gpu.h"

namespace detops {
namespace {

// Only a graph that was traced where there is no GPU gets here; others use TensorFlow's own op.
template <typename T>
void Run(const Gpu& gpu, const SwapAxes&, const SwapAxes::Args<T>& args) {
  const int64_t rows = args.values.shape[1], cols = args.values.shape[2];
  gpu.ForEach(args.values.shape[0] * cols, rows, [=] DETOPS_DEVICE(int64_t line, int64_t row) {
    args.swapped[line * rows + row] = args.values[(line / cols * rows + row) * cols + line % cols];
  });
}

}  // namespace

DETOPS_KERNEL(SwapAxes)

}  // namespace detops
