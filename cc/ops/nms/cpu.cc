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
//   4. Once so many boxes are kept that scanning them would cost more than building a tree, they
//      move into one (cpu_tree.h). That keeps the time near linear (200x with 360,000 boxes that
//      are all kept, and 48x if they are rotated).
//
// In place of step 1, a rotated candidate is compared only with the kept boxes whose upright hulls
// touch its own (1.7x).
#include "cc/ops/nms/op.h"

#include "cc/common/boxes/cpu_rotated.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/cpu_ranking.h"
#include "cc/ops/nms/cpu_tree.h"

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

  // Adds the vectors that it reads to `scanned`.
  DETOPS_INLINE bool Suppress(const UprightCandidate& candidate, float threshold,
                              int64_t& scanned) const {
    const Boxes box = Repeated(candidate.box);
    for (const auto& [boxes, labels] : vectors_) {
      ++scanned;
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
  // About what the tree costs a candidate, in scanned vectors: measured on 30,000 separate boxes.
  static constexpr int64_t kTreeCost = 80;

  int64_t scanned() const { return scanned_; }

  void Add(const UprightCandidate& kept) {
    if (!(kept.box.area() > 0)) return;
    const int bucket = BucketOf(kept.box.area());
    buckets_[bucket].Add(kept);
    first_used_ = Min(first_used_, bucket);
    last_used_ = Max(last_used_, bucket);
  }

  bool Suppress(const UprightCandidate& candidate, float threshold) {
    constexpr float kRoomForRounding = 0.9999f;  // far more than a few float32 steps can lose
    const float area = candidate.box.area(), ratio = Max(threshold * kRoomForRounding, 0.0f);
    if (!(area > 0 && area < INFINITY)) return false;
    const int first = Max(BucketOf(area * ratio), first_used_);
    const int last = Min(BucketOf(area / ratio), last_used_);
    if (last - first < last_used_ - first_used_) RecordUse(FastPath::kSkippedAreas);
    for (int bucket = first; bucket <= last; ++bucket) {
      if (buckets_[bucket].Suppress(candidate, threshold, scanned_)) return true;
    }
    return false;
  }

 private:
  // A float's exponent and the first bit of its fraction: two buckets to each power of two.
  static constexpr int kShift = 22, kBuckets = 1 << (31 - kShift);

  static int BucketOf(float area) { return BitCast<int32_t>(area) >> kShift; }

  std::vector<KeptBoxes> buckets_{kBuckets};
  int first_used_ = kBuckets, last_used_ = 0;
  int64_t scanned_ = 0;
};

class KeptRotated {
 public:
  // Measured in the same way. Testing hulls is quicker than finding IoUs.
  static constexpr int64_t kTreeCost = 300;

  int64_t scanned() const { return scanned_; }

  void Add(const Candidate<RotatedBox>& kept) {
    boxes_.Add(kept.box);
    labels_.push_back(kept.label);
  }

  bool Suppress(const Candidate<RotatedBox>& candidate, float threshold) {
    scanned_ += static_cast<int64_t>(labels_.size() / kBoxLanes);  // at most
    return boxes_.AnyNear(candidate.box, [&](int64_t n) {
      return labels_[n] == candidate.label && Overlap(candidate.box, boxes_[n], threshold);
    });
  }

 private:
  RotatedBoxList boxes_;
  std::vector<int32_t> labels_;
  int64_t scanned_ = 0;
};

// `List` holds the kept boxes until a tree pays.
template <typename B, typename List, typename T>
class ImageSuppression {
 public:
  ImageSuppression(const HardSuppression& op, const HardSuppression::Args<T>& args, int64_t image)
      : op_(op),
        args_(args),
        image_(image),
        indices_(args.indices.data + image * op.max_outputs),
        ranking_(op, args, image) {}

  void Write() {
    List list;
    while (!IsDone() && !TreePays(list.scanned())) Advance(list);
    if (!IsDone()) FinishInTree();
    std::fill(indices_ + count_, indices_ + op_.max_outputs, -1);
    args_.counts[image_] = count_;
  }

 private:
  // Candidates between two calls of TreePays(), so that its divisions cost nothing.
  static constexpr int64_t kStride = 256;

  bool IsDone() const { return place_ == ranking_.count() || count_ == op_.max_outputs; }

  template <typename Kept>
  void Advance(Kept& kept) {
    for (const int64_t end = place_ + kStride; place_ < end && !IsDone(); ++place_) {
      const Candidate<B> candidate = CandidateAt<B>(args_, image_, ranking_.IndexAt(place_));
      if (kept.Suppress(candidate, op_.iou_threshold)) continue;
      kept.Add(candidate);
      indices_[count_++] = candidate.index;
    }
  }

  // Whether the scans still to come, at the rate so far, would cost more than the tree. The end can
  // look near for a long time, so they count as at least a quarter of those made.
  bool TreePays(int64_t scanned) const {
    if (scanned == 0) return false;
    const double done = Max(static_cast<double>(place_) / ranking_.count(),
                            static_cast<double>(count_) / op_.max_outputs);
    return scanned * Max((1 - done) / done, 0.25) > List::kTreeCost * ranking_.count();
  }

  void FinishInTree() {
    RecordUse(FastPath::kBoxTree);
    KeptInTree<B> tree(args_.boxes.shape[1], ranking_.count(), [&](int64_t place) {
      return CandidateAt<B>(args_, image_, ranking_.IndexAt(place));
    });
    for (int32_t n = 0; n < count_; ++n) tree.Add(CandidateAt<B>(args_, image_, indices_[n]));
    while (!IsDone()) Advance(tree);
  }

  const HardSuppression op_;
  const HardSuppression::Args<T>& args_;
  const int64_t image_;
  int32_t* const indices_;
  Ranking<T> ranking_;
  int64_t place_ = 0;  // of the next candidate in the ranking
  int32_t count_ = 0;  // of the kept boxes
};

template <typename B, typename List, typename T>
void Suppress(const Cpu& cpu, const HardSuppression& op, const HardSuppression::Args<T>& args) {
  CheckLabels(args.labels);
  cpu.ForParts(args.boxes.shape[0], 64 * args.boxes.shape[1], [&](const Cpu&, int64_t image) {
    ImageSuppression<B, List, T>(op, args, image).Write();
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
