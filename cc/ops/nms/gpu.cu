// The GPU kernel of nms and rotated_nms. cpu.cc states the plain algorithm, in which each box waits
// for the verdict on all before it. Here the sorted candidates are taken in rounds of 1,024:
//
//   1. The whole GPU tests the round's candidates against the boxes kept so far, and against each
//      other. The latter gives a matrix of bits.
//   2. One block for each image decides from those who is kept.
//
// Memory is linear in the boxes, and the rounds after the last output return at once.
#include "cc/ops/nms/op.h"

#include "cc/gpu/gpu.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/ranking.h"

namespace detops {
namespace {

constexpr int kRound = 1024, kWordBits = 32, kWords = kRound / kWordBits;

template <typename B>
DETOPS_DEVICE bool Clash(const Candidate<B>& a, const Candidate<B>& b, float threshold) {
  return a.label == b.label && Overlap(a.box, b.box, threshold);
}

// [batch, boxes], each image's best first. One that takes no part has the index -1.
template <typename B, typename T>
const Candidate<B>* SortCandidates(const Gpu& gpu, const HardSuppression& op,
                                   const HardSuppression::Args<T>& args) {
  const int64_t batch = args.boxes.shape[0], count = args.boxes.shape[1], total = batch * count;
  RankKey<T>* keys = gpu.Scratch<RankKey<T>>(2 * total);
  int32_t* unsorted = gpu.Scratch<int32_t>(2 * total);
  int32_t* order = unsorted + total;
  ForEach(gpu, total, [=] DETOPS_DEVICE(int64_t at) {
    keys[at] = Rank(args, op.score_threshold, at);
    unsorted[at] = static_cast<int32_t>(at);
  });
  gpu.SortPairs(keys, keys + total, unsorted, order, total);
  if (batch > 1) {
    ForEach(gpu, total, [=] DETOPS_DEVICE(int64_t at) {
      keys[at] = static_cast<RankKey<T>>(order[at] / count);
      unsorted[at] = order[at];
    });
    gpu.SortPairs(keys, keys + total, unsorted, order, total,
                  std::ilogb(static_cast<double>(batch)) + 1);
  }

  Candidate<B>* candidates = gpu.Scratch<Candidate<B>>(total);
  ForEach(gpu, total, [=] DETOPS_DEVICE(int64_t place) {
    const int64_t at = order[place];
    candidates[place] = CandidateAt<B>(args, at / count, static_cast<int32_t>(at % count));
    if (Rank(args, op.score_threshold, at) == kDropped<T>) candidates[place].index = -1;
  });
  return candidates;
}

// What the rounds of all images share.
template <typename B>
struct NmsState {
  const Candidate<B>* candidates;  // [batch, count]
  Candidate<B>* kept;              // [batch, capacity]
  uint32_t* overlap_bits;          // [batch, kWords, round]: with each earlier one of the round
  uint32_t* suppressed;            // [batch, count]: by a box of an earlier round
  int32_t* indices;
  int32_t* counts;
  int64_t batch, count, capacity, round, max_outputs;
  float threshold;

  DETOPS_DEVICE bool IsDone(int64_t image, int64_t start) const {
    return counts[image] >= max_outputs || candidates[image * count + start].index < 0;
  }
  DETOPS_DEVICE uint32_t& OverlapBits(int64_t image, int64_t word, int64_t n) const {
    return overlap_bits[(image * kWords + word) * round + n];
  }
};

// Neighbouring threads take neighbouring candidates, and so read the same other box.
template <typename B>
void FindOverlaps(const Gpu& gpu, const NmsState<B>& p, int64_t start, int64_t size) {
  const int64_t words = CeilDiv(size, kWordBits);
  const int64_t shares = Min<int64_t>(CeilDiv(Min(start, p.capacity), 16), 128);
  gpu.ForEach(p.batch * (words + shares), size, [=] DETOPS_DEVICE(int64_t row, int64_t n) {
    const int64_t image = row / (words + shares), part = row - image * (words + shares);
    if (p.IsDone(image, start)) return;
    const Candidate<B>* round = p.candidates + image * p.count + start;
    const Candidate<B> own = round[n];
    if (part < words) {
      uint32_t bits = 0;
      const int earlier = static_cast<int>(Min<int64_t>(n - part * kWordBits, kWordBits));
      for (int bit = 0; bit < earlier; ++bit) {
        bits |= uint32_t{Clash(own, round[part * kWordBits + bit], p.threshold)} << bit;
      }
      p.OverlapBits(image, part, n) = bits;
    } else {
      bool overlap = false;
      const int64_t kept = p.counts[image];
      for (int64_t k = part - words; k < kept; k += shares) {
        overlap |= Clash(own, p.kept[image * p.capacity + k], p.threshold);
      }
      if (overlap) AtomicOr(&p.suppressed[image * p.count + start + n], 1u);
    }
  });
}

struct RoundState {
  uint32_t stays[kWords];
  uint32_t nonzero_words[kRound];  // a bit for each word of OverlapBits that has any
  bool eligible[kRound], flips[kRound];
};

// A candidate stays unless it overlaps an earlier one that stays. Applying that rule to all at
// once, until nothing changes, gives the greedy result in as many steps as the longest chain of
// overlaps.
template <typename B>
void DecideRound(const Gpu& gpu, const NmsState<B>& p, int64_t start, int64_t size) {
  gpu.ForEachBlock<RoundState>(
      p.batch, [=] DETOPS_DEVICE(const Block& block, RoundState& v, int64_t image) {
        if (p.IsDone(image, start)) return;
        const int64_t first = image * p.count + start, kept_before = p.counts[image];
        const auto bit = [](int64_t n) { return 1u << n % kWordBits; };
        const auto stays = [&](int64_t n) { return (v.stays[n / kWordBits] & bit(n)) != 0; };

        block.ForEach(kWords, [&](int64_t word) { v.stays[word] = 0; });
        block.ForEach(size, [&](int64_t n) {
          v.eligible[n] = p.candidates[first + n].index >= 0 && !p.suppressed[first + n];
          uint32_t words = 0;
          for (int word = 0; word * kWordBits < n; ++word) {
            words |= uint32_t{p.OverlapBits(image, word, n) != 0} << word;
          }
          v.nonzero_words[n] = words;
          if (v.eligible[n]) AtomicOr(&v.stays[n / kWordBits], bit(n));
        });
        const auto reconsider = [&](int64_t n) {
          bool should_stay = v.eligible[n];
          for (uint32_t words = v.nonzero_words[n]; words && should_stay; words &= words - 1) {
            const int word = CountBits(~words & (words - 1));
            should_stay = !(p.OverlapBits(image, word, n) & v.stays[word]);
          }
          return v.flips[n] = should_stay != stays(n);
        };
        while (block.Sum(size, reconsider) > 0) {
          block.ForEach(size, [&](int64_t n) {
            if (v.flips[n]) AtomicXor(&v.stays[n / kWordBits], bit(n));
          });
        }

        block.ForEach(size, [&](int64_t n) {
          int64_t place = kept_before + CountBits(v.stays[n / kWordBits] & (bit(n) - 1));
          for (int word = 0; word < n / kWordBits; ++word) place += CountBits(v.stays[word]);
          if (stays(n) && place < p.max_outputs) {
            p.kept[image * p.capacity + place] = p.candidates[first + n];
            p.indices[image * p.max_outputs + place] = p.candidates[first + n].index;
          }
          if (n == size - 1)
            p.counts[image] = static_cast<int32_t>(Min(place + stays(n), p.max_outputs));
        });
      });
}

template <typename B, typename T>
void Suppress(const Gpu& gpu, const HardSuppression& op, const HardSuppression::Args<T>& args) {
  const int64_t batch = args.boxes.shape[0], count = args.boxes.shape[1];
  gpu.Fill(args.indices.data, args.indices.size(), 0xff);
  gpu.Fill(args.counts.data, batch, 0);
  const int64_t capacity = Min(count, op.max_outputs), round = Min<int64_t>(count, kRound);
  if (capacity == 0) return;

  const NmsState<B> state = {SortCandidates<B>(gpu, op, args),
                             gpu.Scratch<Candidate<B>>(batch * capacity),
                             gpu.Scratch<uint32_t>(batch * kWords * round),
                             gpu.Scratch<uint32_t>(batch * count),
                             args.indices.data,
                             args.counts.data,
                             batch,
                             count,
                             capacity,
                             round,
                             op.max_outputs,
                             op.iou_threshold};
  gpu.Fill(state.suppressed, batch * count, 0);
  for (int64_t start = 0; start < count; start += round) {
    FindOverlaps(gpu, state, start, Min(round, count - start));
    DecideRound(gpu, state, start, Min(round, count - start));
  }
}

template <typename T>
void Run(const Gpu& gpu, const Nms& op, const Nms::Args<T>& args) {
  Suppress<Box<float>>(gpu, op, args);
}

template <typename T>
void Run(const Gpu& gpu, const RotatedNms& op, const RotatedNms::Args<T>& args) {
  Suppress<RotatedBox>(gpu, op, args);
}

}  // namespace

DETOPS_KERNEL(Nms)
DETOPS_KERNEL(RotatedNms)

}  // namespace detops
