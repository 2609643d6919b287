#include "cc/nms/op.h"

#include "cc/boxes/cpu.h"
#include "cc/nms/ranking.h"

namespace detops {
namespace {

// Candidates that the threads test at once against the boxes kept before them.
constexpr int64_t kRound = 256;

class KeptBoxes {
 public:
  explicit KeptBoxes(int64_t capacity) : boxes_(capacity), labels_(RoundUp(capacity, kBoxLanes)) {}

  int64_t count() const { return count_; }

  void Add(const Box<float>& box, int32_t label) {
    boxes_.Set(count_, box);
    labels_[count_++] = label;
  }

  // Looks at the kept boxes from `first` on.
  bool Suppress(const Box<float>& box, int32_t label, float threshold, int64_t first) const {
    const Boxes candidate = Repeated(box);
    const int64_t vectors = CeilDiv(count_, kBoxLanes);
    for (int64_t v = first / kBoxLanes; v < vectors; ++v) {
      const auto same_class = Load(&labels_[v * kBoxLanes]) == label;
      if (Any((Iou(candidate, boxes_.Vector(v)) > threshold) & same_class)) return true;
    }
    return false;
  }

 private:
  BoxList boxes_;
  std::vector<int32_t> labels_;
  int64_t count_ = 0;
};

// Sorts only as far as it is read: most candidates are never reached.
template <typename T>
class Candidates {
 public:
  Candidates(const Nms& op, const Nms::Args<T>& args, int64_t first) : stride_(2 * op.max_outputs) {
    entries_.reserve(args.boxes.shape[1]);
    for (int32_t index = 0; index < args.boxes.shape[1]; ++index) {
      const RankKey<T> key = Rank(args, op.score_threshold, first + index);
      if (key != kDropped<T>) entries_.push_back(Entry{key} << 32 | static_cast<uint32_t>(index));
    }
  }

  int64_t count() const { return static_cast<int64_t>(entries_.size()); }
  int32_t operator[](int64_t place) const { return static_cast<int32_t>(entries_[place]); }

  void SortUpTo(int64_t end) {
    if (end <= sorted_) return;
    end = Min(Max(end, sorted_ + stride_), count());
    std::nth_element(entries_.begin() + sorted_, entries_.begin() + end, entries_.end());
    std::sort(entries_.begin() + sorted_, entries_.begin() + end);
    stride_ = sorted_ = end;
  }

 private:
  // The key, then the index.
  using Entry = std::conditional_t<sizeof(T) == 8, unsigned __int128, uint64_t>;

  std::vector<Entry> entries_;
  int64_t sorted_ = 0, stride_;
};

template <typename T>
void SuppressInImage(const Cpu& cpu, const Nms& op, const Nms::Args<T>& args, int64_t image) {
  const int64_t first = image * args.boxes.shape[1];
  int32_t* indices = args.indices.data + image * op.max_outputs;
  Candidates<T> candidates(op, args, first);
  KeptBoxes kept(Min(op.max_outputs, candidates.count()));
  const auto box = [&](int64_t place) {
    return BoxAt(&args.boxes[4 * (first + candidates[place])]);
  };
  const auto label = [&](int64_t place) { return LabelAt(args, first + candidates[place]); };

  for (int64_t start = 0; start < candidates.count() && kept.count() < op.max_outputs;) {
    const int64_t size = Min(kRound, candidates.count() - start), kept_before = kept.count();
    candidates.SortUpTo(start + size);
    bool suppressed[kRound];
    cpu.ForRanges(size, 2 * kept_before, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        suppressed[n] = kept.Suppress(box(start + n), label(start + n), op.iou_threshold, 0);
      }
    });
    for (int64_t place = start; place < start + size && kept.count() < op.max_outputs; ++place) {
      if (suppressed[place - start]) continue;
      if (kept.Suppress(box(place), label(place), op.iou_threshold, kept_before)) continue;
      indices[kept.count()] = candidates[place];
      kept.Add(box(place), label(place));
    }
    start += size;
  }
  std::fill(indices + kept.count(), indices + op.max_outputs, -1);
  args.counts[image] = static_cast<int32_t>(kept.count());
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
