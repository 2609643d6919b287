#include "cc/nms/op.h"

#include "cc/boxes/cpu.h"
#include "cc/nms/cpu_ranking.h"

namespace detops {
namespace {

// Candidates that the threads test at once against the boxes kept before them.
constexpr int64_t kRound = 256;

struct Candidate {
  Box<float> box;
  int32_t label;
};

class KeptBoxes {
 public:
  void Add(const Candidate& kept) {
    const int lane = count_++ % kBoxLanes;
    if (lane == 0) vectors_.emplace_back();
    SetLane(vectors_.back().boxes, lane, kept.box);
    vectors_.back().labels[lane] = kept.label;
  }

  DETOPS_INLINE bool Suppress(const Candidate& candidate, float threshold) const {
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

// The IoU of two boxes is at most the ratio of their areas, so a candidate meets only those of
// about its own size.
class KeptBySize {
 public:
  void Add(const Candidate& kept) {
    if (!(kept.box.area() > 0)) return;
    const int size = SizeOf(kept.box.area());
    sizes_[size].Add(kept);
    least_ = Min(least_, size);
    most_ = Max(most_, size);
  }

  bool Suppress(const Candidate& candidate, float threshold) const {
    constexpr float kRoomForRounding = 0.9999f;
    const float area = candidate.box.area(), ratio = Max(threshold * kRoomForRounding, 0.0f);
    if (!(area > 0 && area < INFINITY)) return false;
    const int last = Min(SizeOf(area / ratio), most_);
    for (int size = Max(SizeOf(area * ratio), least_); size <= last; ++size) {
      if (sizes_[size].Suppress(candidate, threshold)) return true;
    }
    return false;
  }

 private:
  // Two sizes to each power of two.
  static constexpr int kShift = 22, kSizes = 1 << (31 - kShift);

  static int SizeOf(float area) { return BitCast<int32_t>(area) >> kShift; }

  std::vector<KeptBoxes> sizes_{kSizes};
  int least_ = kSizes, most_ = 0;
};

template <typename T>
void SuppressInImage(const Cpu& cpu, const Nms& op, const Nms::Args<T>& args, int64_t image) {
  const int64_t first = image * args.boxes.shape[1];
  int32_t* indices = args.indices.data + image * op.max_outputs;
  Ranking<T> ranking(op, args, first);
  const auto candidate = [&](int64_t place) {
    const int64_t at = first + ranking[place];
    return Candidate{BoxAt(&args.boxes[4 * at]), LabelAt(args, at)};
  };

  KeptBySize kept;
  int32_t count = 0;
  for (int64_t start = 0; start < ranking.count() && count < op.max_outputs; start += kRound) {
    const int64_t size = Min(kRound, ranking.count() - start);
    ranking.SortUpTo(start + size);
    bool suppressed[kRound];
    cpu.ForRanges(size, count / 2, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        suppressed[n] = kept.Suppress(candidate(start + n), op.iou_threshold);
      }
    });
    KeptBoxes in_round;
    for (int64_t n = 0; n < size && count < op.max_outputs; ++n) {
      if (suppressed[n] || in_round.Suppress(candidate(start + n), op.iou_threshold)) continue;
      indices[count++] = ranking[start + n];
      in_round.Add(candidate(start + n));
      kept.Add(candidate(start + n));
    }
  }
  std::fill(indices + count, indices + op.max_outputs, -1);
  args.counts[image] = count;
}

template <typename T>
void Run(const Cpu& cpu, const Nms& op, const Nms::Args<T>& args) {
  // What Python makes of a label that int32 cannot hold.
  const int32_t* end = args.labels.data + args.labels.size();
  if (const int32_t* bad = std::find(args.labels.data, end, INT32_MIN); bad != end) {
    const int64_t at = bad - args.labels.data, count = args.labels.shape[1];
    Refuse("`labels` row ", at % count, " of image ", at / count,
           " must be a whole number that fits in int32, above ", INT32_MIN, ".");
  }
  cpu.ForParts(args.boxes.shape[0], 64 * args.boxes.shape[1],
               [&](const Cpu& inner, int64_t image) { SuppressInImage(inner, op, args, image); });
}

}  // namespace

DETOPS_END_TARGET
DETOPS_KERNEL(Nms)

}  // namespace detops
