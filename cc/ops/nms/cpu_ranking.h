// Sorts an image's boxes by score, only as far as NMS reads them.
#pragma once

#include "cc/ops/nms/ranking.h"

namespace detops {
inline namespace DETOPS_BACKEND {

// The Python functions turn a label that int32 cannot hold into INT32_MIN.
inline void CheckLabels(const In<int32_t, 2>& labels) {
  const int64_t at = std::find(labels.data, labels.data + labels.size(), INT32_MIN) - labels.data;
  if (at == labels.size()) return;
  Refuse("`labels` row ", at % labels.shape[1], " of image ", at / labels.shape[1],
         " must be a whole number that fits in int32, above ", INT32_MIN, ".");
}

// One pass deals the boxes into buckets by score. Those are sorted only as they are reached.
template <typename T>
class Ranking {
 public:
  Ranking(const SuppressionAttrs& op, const SuppressionAttrs::Inputs<T>& args, int64_t image)
      : entries_(args.boxes.shape[1]) {
    const auto boxes = static_cast<int32_t>(args.boxes.shape[1]);
    const Buffer<Entry> unsorted(boxes);
    RankKey<T> least = kDropped<T>, most = 0;
    for (int32_t index = 0; index < boxes; ++index) {
      const RankKey<T> key = Rank(args, op.score_threshold, image * boxes + index);
      if (key == kDropped<T>) continue;
      unsorted[count_++] = Entry{key} << 32 | static_cast<uint32_t>(index);
      least = Min(least, key);
      most = Max(most, key);
    }
    if (count_ == 0) return;

    const int64_t buckets = Min<int64_t>(count_, 4 * op.max_outputs + 1);
    int shift = 0;
    while ((most - least) >> shift > static_cast<RankKey<T>>(buckets)) ++shift;
    const auto bucket_of = [=](Entry entry) {
      return (static_cast<RankKey<T>>(entry >> 32) - least) >> shift;
    };
    ends_.resize(buckets + 2);
    for (int32_t n = 0; n < count_; ++n) ++ends_[bucket_of(unsorted[n]) + 1];
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    for (int32_t n = 0; n < count_; ++n) entries_[ends_[bucket_of(unsorted[n])]++] = unsorted[n];
  }

  int64_t count() const { return count_; }

  // The box with the highest score is at place 0.
  DETOPS_INLINE int32_t IndexAt(int64_t place) {
    if (place >= sorted_) SortUpTo(Min<int64_t>(place + kSortAhead, count_));
    return static_cast<int32_t>(entries_[place]);
  }

 private:
  // Sorting runs this far ahead, so that the CPU can load the next boxes before they are needed.
  static constexpr int64_t kSortAhead = 256;

  void SortUpTo(int64_t end) {
    Entry* entries = entries_.data();
    while (sorted_ < end) {
      while (ends_[bucket_] <= sorted_) ++bucket_;
      // A large bucket is taken in pieces that double, which keeps the total at n log n.
      const int64_t stop = Min<int64_t>(ends_[bucket_], Max(end, 2 * sorted_));
      std::nth_element(entries + sorted_, entries + stop, entries + ends_[bucket_]);
      std::sort(entries + sorted_, entries + stop);
      sorted_ = stop;
    }
  }

  // The key, then the index.
  using Entry = std::conditional_t<sizeof(T) == 8, unsigned __int128, uint64_t>;

  const Buffer<Entry> entries_;
  std::vector<int32_t> ends_;  // of the buckets
  int32_t count_ = 0;
  int64_t sorted_ = 0, bucket_ = 0;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
