// The GPU kernel of target_assign. It is the plain algorithm of cpu.cc, in two launches: a thread
// for each anchor writes its targets, and then a block for each image writes the negatives.
#include "cc/ops/target_assign/op.h"

#include "cc/gpu/pack.h"
#include "cc/ops/target_assign/rows.h"

namespace detops {
namespace {

DETOPS_DEVICE bool AreBadSplits(const In<int64_t, 1>& splits, int64_t image, int64_t total) {
  return splits[image] < 0 || splits[image + 1] < splits[image] || total < splits[image + 1];
}

template <typename T>
void WriteMatches(const Gpu& gpu, const TargetAssign& op, const TargetAssign::Args<T>& args) {
  const int64_t batch = args.matches.shape[0], anchors = args.matches.shape[1];
  const Rows<T> box_targets(args.box_targets.data, args.encoded_boxes.shape[2]);
  gpu.ForEach(batch, anchors, [=] DETOPS_DEVICE(int64_t image, int64_t anchor) {
    const int64_t at = image * anchors + anchor, total = args.labels.size();
    const bool bad_splits = AreBadSplits(args.box_splits, image, total);
    const int64_t row = MatchedRow(args, RowsOf(args.box_splits, image, total), args.matches[at]);
    if (row >= 0 && !bad_splits) return WriteMatched(args, image, anchor, row);
    const T fill = bad_splits || args.matches[at] != -1 ? NAN : 0;
    for (int64_t pack = 0; pack < box_targets.packs(); ++pack) {
      box_targets.Write(at * box_targets.channels, pack, {fill, fill, fill, fill});
    }
    args.box_weights[at] = args.label_weights[at] = fill;
    args.label_targets[at] = static_cast<int32_t>(op.background_label);
  });
}

template <typename T>
void WriteNegatives(const Gpu& gpu, const TargetAssign& op, const TargetAssign::Args<T>& args) {
  const int64_t batch = args.matches.shape[0], anchors = args.matches.shape[1];
  const int64_t total = args.negatives.size();
  gpu.ForEachBlock<NoSharedMemory>(
      batch, [=] DETOPS_DEVICE(const Block& block, NoSharedMemory&, int64_t image) {
        const Range negatives = RowsOf(args.negative_splits, image, total);
        const bool has_bad_anchor = block.Max(negatives.size(), [&](int64_t n) {
          const int32_t anchor = args.negatives[negatives.begin + n];
          if (0 <= anchor && anchor < anchors) WriteNegative(op, args, image, anchor);
          return anchor < -1 || anchor >= anchors;
        });
        if (!has_bad_anchor && !AreBadSplits(args.negative_splits, image, total)) return;
        block.ForEach(anchors, [&](int64_t n) { args.label_weights[image * anchors + n] = NAN; });
      });
}

template <typename T>
void Run(const Gpu& gpu, const TargetAssign& op, const TargetAssign::Args<T>& args) {
  WriteMatches(gpu, op, args);
  WriteNegatives(gpu, op, args);
}

}  // namespace

DETOPS_KERNEL(TargetAssign)

}  // namespace detops
