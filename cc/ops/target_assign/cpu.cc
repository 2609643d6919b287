// The CPU kernel of target_assign.
//
// The plain algorithm: a matched anchor gets its truth's encoded box and label, with weight 1.
// Every other gets zeros and the background's label, with weight 0. Then each listed negative gets
// the background's label with weight 1.
//
// Few anchors are matched. So the outputs are filled as if none were, and the matched ones are
// found a vector at a time (1.2x; docs/architecture.md has the method).
#include "cc/ops/target_assign/op.h"

#include "cc/ops/target_assign/rows.h"
#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

void CheckSplits(const char* name, const In<int64_t, 1>& splits, int64_t total) {
  for (int64_t n = 0; n < splits.size(); ++n) {
    Require((n ? splits[n - 1] : 0) <= splits[n] && splits[n] <= total, "the row splits of `", name,
            "` must ascend within its ", total, " rows, but split ", n, " is ", splits[n], ".");
  }
}

// The anchors of `range` whose match is not -1.
std::vector<int64_t> FindMatched(const int32_t* matches, Range range) {
  constexpr int kStep = kLanes<int32_t>;
  std::vector<int64_t> found;
  int64_t first = range.begin;
  for (; first + kStep <= range.end; first += kStep) {
    for (int lane : LanesWhere(Load(matches + first) != -1)) found.push_back(first + lane);
  }
  for (; first < range.end; ++first) {
    if (matches[first] != -1) found.push_back(first);
  }
  return found;
}

template <typename T>
void WriteMatches(const TargetAssign& op, const TargetAssign::Args<T>& args, int64_t image,
                  Range range) {
  const int64_t anchors = args.matches.shape[1], size = args.encoded_boxes.shape[2];
  const int32_t* matches = &args.matches[image * anchors];
  const Range truths = RowsOf(args.box_splits, image, args.labels.size());

  const int64_t first = image * anchors + range.begin;
  std::fill_n(args.box_targets.data + first * size, range.size() * size, T{0});
  std::fill_n(&args.box_weights[first], range.size(), T{0});
  std::fill_n(&args.label_targets[first], range.size(), static_cast<int32_t>(op.background_label));
  std::fill_n(&args.label_weights[first], range.size(), T{0});
  for (int64_t anchor : FindMatched(matches, range)) {
    const int64_t row = MatchedRow(args, truths, matches[anchor]);
    Require(row >= 0, "`matches` is ", matches[anchor], " for anchor ", anchor, " of image ", image,
            ", but it must be -1 or one of the image's ", truths.size(),
            " rows of `labels`, and not one of padding.");
    WriteMatched(args, image, anchor, row);
  }
}

template <typename T>
void Run(const Cpu& cpu, const TargetAssign& op, const TargetAssign::Args<T>& args) {
  CheckSplits("encoded_boxes", args.box_splits, args.labels.size());
  CheckSplits("negatives", args.negative_splits, args.negatives.size());
  const int64_t anchors = args.matches.shape[1];
  cpu.ForParts(args.matches.shape[0], 4 * anchors, [&](const Cpu& inner, int64_t image) {
    inner.ForRanges(anchors, 4, [&](int64_t begin, int64_t end) {
      WriteMatches(op, args, image, {begin, end});
    });
    const Range negatives = RowsOf(args.negative_splits, image, args.negatives.size());
    for (int64_t n = negatives.begin; n < negatives.end; ++n) {
      const int32_t anchor = args.negatives[n];
      Require(-1 <= anchor && anchor < anchors, "`negatives` row ", n - negatives.begin,
              " of image ", image, " is ", anchor, ", but it must be -1 (padding) or one of the ",
              anchors, " anchors.");
      if (anchor >= 0) WriteNegative(op, args, image, anchor);
    }
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(TargetAssign)

}  // namespace detops
