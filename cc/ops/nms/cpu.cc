// The CPU kernel of nms and rotated_nms.
//
// The plain algorithm: go through an image's boxes by descending score, and keep each unless its
// IoU with a kept box of the same label is above the threshold. Stop at `max_outputs`.
//
// A candidate is compared with a vector of kept boxes at a time. The other steps, with their gains
// (docs/architecture.md has the method):
//
//   1. The IoU of two boxes is at most the ratio of their areas. So a candidate is compared only
//      with kept boxes of similar area (1.8x).
//   2. Scores are first dealt into buckets (1.6x).
//   3. The buckets are sorted only as far as they are read (2.6x with 100,000 boxes).
//
// In place of step 1, a rotated candidate is compared only with the kept boxes whose upright hulls
// touch its own (1.7x).
#include "cc/ops/nms/op.h"

#include "cc/common/boxes/cpu_rotated.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/cpu_ranking.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

using UprightCandidate = Candidate<Box<float>>;

class KeptBoxes {
 public:
  void Add(const UprightCandidate& kept) {
    const int lane = count_++ % kBoxLanes;
    if (lane == 0) vectors_.emplace_back();
    SetLane(vectors_.back().boxes, lane, kept.box);
    vectors_.back().labels[lane] = kept.label;
  }

  DETOPS_INLINE bool Suppress(const UprightCandidate& candidate, float threshold) const {
    const Boxes box = Repeated(candidate.box);
    for (const auto& [boxes, labels] : vectors_) {
      if (Any((Iou(box, boxes) > threshold) & (labels == candidate.label))) return true;
    }
    return false;
  }

 private:
  // Lanes that have not been set hold empty boxes, which overlap nothing.
  struct Vector {
    Boxes boxes;
    Vec<int32_t> labels;
  };

  std::vector<Vector> vectors_;
  int64_t count_ = 0;
};

// The IoU of two boxes is at most the ratio of their areas, so kept boxes are bucketed by area.
class KeptByArea {
 public:
  void Add(const UprightCandidate& kept) {
    if (!(kept.box.area() > 0)) return;
    const int bucket = BucketOf(kept.box.area());
    buckets_[bucket].Add(kept);
    first_used_ = Min(first_used_, bucket);
    last_used_ = Max(last_used_, bucket);
  }

  bool Suppress(const UprightCandidate& candidate, float threshold) const {
    constexpr float kRoomForRounding = 0.9999f;  // far more than a few float32 steps can lose
    const float area = candidate.box.area(), ratio = Max(threshold * kRoomForRounding, 0.0f);
    if (!(area > 0 && area < INFINITY)) return false;
    const int first = Max(BucketOf(area * ratio), first_used_);
    const int last = Min(BucketOf(area / ratio), last_used_);
    if (last - first < last_used_ - first_used_) RecordUse(FastPath::kSkippedAreas);
    for (int bucket = first; bucket <= last; ++bucket) {
      if (buckets_[bucket].Suppress(candidate, threshold)) return true;
    }
    return false;
  }

 private:
  // A float's exponent and the first bit of its fraction: two buckets to each power of two.
  static constexpr int kShift = 22, kBuckets = 1 << (31 - kShift);

  static int BucketOf(float area) { return BitCast<int32_t>(area) >> kShift; }

  std::vector<KeptBoxes> buckets_{kBuckets};
  int first_used_ = kBuckets, last_used_ = 0;
};

class KeptRotated {
 public:
  void Add(const Candidate<RotatedBox>& kept) {
    boxes_.Add(kept.box);
    labels_.push_back(kept.label);
  }

  bool Suppress(const Candidate<RotatedBox>& candidate, float threshold) const {
    return boxes_.AnyNear(candidate.box, [&](int64_t n) {
      return labels_[n] == candidate.label && Overlap(candidate.box, boxes_[n], threshold);
    });
  }

 private:
  RotatedBoxList boxes_;
  std::vector<int32_t> labels_;
};

template <typename B, typename Kept, typename T>
void Suppress(const Cpu& cpu, const HardSuppression& op, const HardSuppression::Args<T>& args) {
  CheckLabels(args.labels);
  cpu.ForParts(args.boxes.shape[0], 64 * args.boxes.shape[1], [&](const Cpu&, int64_t image) {
    int32_t* indices = args.indices.data + image * op.max_outputs;
    Ranking<T> ranking(op, args, image);
    Kept kept;
    int32_t count = 0;
    for (int64_t place = 0; place < ranking.count() && count < op.max_outputs; ++place) {
      const Candidate<B> candidate = CandidateAt<B>(args, image, ranking.IndexAt(place));
      if (kept.Suppress(candidate, op.iou_threshold)) continue;
      kept.Add(candidate);
      indices[count++] = candidate.index;
    }
    std::fill(indices + count, indices + op.max_outputs, -1);
    args.counts[image] = count;
  });
}

template <typename T>
void Run(const Cpu& cpu, const Nms& op, const Nms::Args<T>& args) {
  Suppress<Box<float>, KeptByArea>(cpu, op, args);
}

template <typename T>
void Run(const Cpu& cpu, const RotatedNms& op, const RotatedNms::Args<T>& args) {
  Suppress<RotatedBox, KeptRotated>(cpu, op, args);
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(Nms)
DETOPS_KERNEL(RotatedNms)

}  // namespace detops
