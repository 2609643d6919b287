#include "cc/target_assign/op.h"

#include "cc/gpu/pack.h"
#include "cc/target_assign/rows.h"

namespace detops {
namespace {

template <typename T>
void Run(const Gpu& gpu, const TargetAssign& op, const TargetAssign::Args<T>& args) {
  const int64_t batch = args.matches.shape[0], anchors = args.matches.shape[1];
  const Rows<T> box_targets(args.box_targets.data, args.encoded_boxes.shape[2]);
  gpu.ForEach(batch, anchors, [=] DETOPS_DEVICE(int64_t image, int64_t anchor) {
    const int64_t at = image * anchors + anchor;
    const Range truths = RowsOf(args.box_splits, image, args.labels.size());
    const int64_t row = MatchedRow(args, truths, args.matches[at]);
    if (row >= 0) return WriteMatched(args, image, anchor, row);
    for (int64_t pack = 0; pack < box_targets.packs(); ++pack) {
      box_targets.Write(at * box_targets.channels, pack, {});
    }
    args.box_weights[at] = args.label_weights[at] = 0;
    args.label_targets[at] = static_cast<int32_t>(op.background_label);
  });

  // How many negatives each image has is known only on the device; this many threads share them.
  const int64_t lanes = Min<int64_t>(args.negatives.size(), 1024);
  gpu.ForEach(batch, lanes, [=] DETOPS_DEVICE(int64_t image, int64_t lane) {
    const Range negatives = RowsOf(args.negative_splits, image, args.negatives.size());
    for (int64_t n = negatives.begin + lane; n < negatives.end; n += lanes) {
      const int32_t anchor = args.negatives[n];
      if (0 <= anchor && anchor < anchors) WriteNegative(op, args, image, anchor);
    }
  });
}

}  // namespace

DETOPS_KERNEL(TargetAssign)

}  // namespace detops
