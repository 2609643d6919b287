// The CPU kernel of CheckRowLengths: it raises an error, or copies `values`.
#include "cc/ops/check_row_lengths/op.h"

#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

template <typename T>
void Run(const Cpu&, const CheckRowLengths& op, const CheckRowLengths::Args<T>& args) {
  for (int64_t n = 0; n < args.lengths.size(); ++n) {
    Require(args.lengths[n] == args.other_lengths[n], "`", op.argument, "` and `",
            op.other_argument, "` must have the same number of rows for each image, but image ", n,
            " has ", args.lengths[n], " and ", args.other_lengths[n], ".");
  }
  std::copy_n(args.values.data, args.values.size(), args.checked.data);
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(CheckRowLengths)

}  // namespace detops
