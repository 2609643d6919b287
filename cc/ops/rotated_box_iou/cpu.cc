// The CPU kernel of rotated_box_iou.
//
// The plain algorithm is Iou() of common/boxes/rotated.h on every pair. Most pairs are far apart,
// so a box's upright hull is first compared with a vector of others (1.9x; docs/architecture.md has
// the method).
#include "cc/ops/rotated_box_iou/op.h"

#include "cc/common/boxes/cpu_rotated.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// For Cpu::ForRanges: a sine and a cosine.
constexpr int64_t kCostOfBox = 256;

template <typename T>
void Run(const Cpu& cpu, const RotatedBoxIou&, const RotatedBoxIou::Args<T>& args) {
  const int64_t rows = args.ious.shape[1], cols = args.ious.shape[2];
  const int64_t cost_of_row = kCostOfBox + 8 * cols;
  cpu.ForParts(args.ious.shape[0], rows * cost_of_row, [&](const Cpu& inner, int64_t image) {
    RotatedBoxList others;
    for (int64_t col = image * cols; col < (image + 1) * cols; ++col) {
      others.Add(RotatedBoxAt(&args.boxes2[5 * col]));
    }
    inner.ForRanges(rows, cost_of_row, [&](int64_t begin, int64_t end) {
      for (int64_t row = image * rows + begin; row < image * rows + end; ++row) {
        const RotatedBox box = RotatedBoxAt(&args.boxes1[5 * row]);
        T* ious = &args.ious[row * cols];
        std::fill_n(ious, cols, T{0});
        others.AnyNear(box, [&](int64_t col) {
          ious[col] = static_cast<T>(Iou(box, others[col]));
          return false;
        });
      }
    });
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(RotatedBoxIou)

}  // namespace detops
