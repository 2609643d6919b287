// The GPU kernel of rotated_box_iou. One launch finds each box's sine, cosine and hull. The next
// has a thread for each pair, which runs Iou() of common/boxes/rotated.h.
#include "cc/ops/rotated_box_iou/op.h"

#include "cc/common/boxes/rotated.h"
#include "cc/gpu/gpu.h"

namespace detops {
namespace {

template <typename T>
void Run(const Gpu& gpu, const RotatedBoxIou&, const RotatedBoxIou::Args<T>& args) {
  const int64_t rows = args.boxes1.size() / 5, count = rows + args.boxes2.size() / 5;
  RotatedBox* boxes = gpu.Scratch<RotatedBox>(count);
  ForEach(gpu, count, [=] DETOPS_DEVICE(int64_t n) {
    boxes[n] = RotatedBoxAt(n < rows ? &args.boxes1[5 * n] : &args.boxes2[5 * (n - rows)]);
  });
  const int64_t cols = args.ious.shape[2];
  gpu.ForEach(rows, cols, [=] DETOPS_DEVICE(int64_t row, int64_t col) {
    const int64_t image = row / args.ious.shape[1];
    args.ious[row * cols + col] = static_cast<T>(Iou(boxes[row], boxes[rows + image * cols + col]));
  });
}

}  // namespace

DETOPS_KERNEL(RotatedBoxIou)

}  // namespace detops
