// The GPU kernel of CheckRowLengths: it copies `values`, or writes NaN if any lengths differ.
#include "cc/ops/check_row_lengths/op.h"

#include "cc/gpu/gpu.h"

namespace detops {
namespace {

template <typename T>
void Run(const Gpu& gpu, const CheckRowLengths&, const CheckRowLengths::Args<T>& args) {
  gpu.ForEachBlock<NoSharedMemory>(
      1, [=] DETOPS_DEVICE(const Block& block, NoSharedMemory&, int64_t) {
        const bool differ = block.Max(args.lengths.size(), [&](int64_t n) {
          return args.lengths[n] != args.other_lengths[n];
        });
        block.ForEach(args.values.size(),
                      [&](int64_t n) { args.checked[n] = differ ? NAN : args.values[n]; });
      });
}

}  // namespace

DETOPS_KERNEL(CheckRowLengths)

}  // namespace detops
