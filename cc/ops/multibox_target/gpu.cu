// The GPU kernel of multibox_target. cpu.cc states the plain algorithm. Here it takes four
// launches, and never stores the matrix of IoUs:
//
//   1. A thread for each anchor finds its best truth and its mining score.
//   2. A block for each truth finds its best anchor.
//   3. A block for each image does the bipartite matching, matches by threshold, and finds the
//      lowest score of a mined negative by radix selection.
//   4. A thread for each anchor writes the targets.
#include "cc/ops/multibox_target/op.h"

#include "cc/gpu/nan.h"
#include "cc/gpu/pack.h"
#include "cc/ops/multibox_target/rules.h"

namespace detops {
namespace {

// A key is a ScoreIndexKey (rules.h).
template <typename T>
struct MultiBoxState {
  MultiBoxTarget op;
  MultiBoxTarget::Args<T> args;
  int64_t batch, anchors, truths;
  uint64_t* best_anchors;   // [batch, truths]: the key of each free truth's best anchor
  uint64_t* best_truths;    // [batch, anchors]: the key of each anchor's best truth
  uint64_t* negative_keys;  // [batch, anchors]: 0, or a candidate negative's key
  uint64_t* least_key;      // [batch]: of a mined negative
  BadImages bad;

  DETOPS_DEVICE Box<float> Anchor(int64_t image, int64_t anchor) const {
    return BoxAt(AnchorsOf(args, image) + 4 * anchor);
  }

  DETOPS_DEVICE bool IsIgnored(int64_t image, int64_t anchor) const {
    return op.padded_anchors && IsPadding(Anchor(image, anchor));
  }
  DETOPS_DEVICE bool IsTruth(int64_t row) const { return IsLabel(args.labels[row]); }
  DETOPS_DEVICE bool IsBad(int64_t row) const {
    return IsTruth(row) ? !IsFinite(BoxAt(&args.boxes[4 * row])) : args.labels[row] != -1;
  }

  template <typename IsFree>
  DETOPS_DEVICE uint64_t BestAnchor(const Block& block, int64_t image, int64_t row,
                                    IsFree is_free) const {
    const Box<float> truth = BoxAt(&args.boxes[4 * row]);
    return block.Max(anchors, [&](int64_t anchor) {
      const float iou = Iou(Anchor(image, anchor), truth);
      return iou > kMinMatchIou && is_free(anchor) ? ScoreIndexKey(iou, anchor) : 0;
    });
  }
};

template <typename T>
void FindBestPairs(const Gpu& gpu, const MultiBoxState<T>& m) {
  gpu.ForEach(m.batch, m.anchors, [=] DETOPS_DEVICE(int64_t image, int64_t anchor) {
    const Box<float> box = m.Anchor(image, anchor);
    if (!IsFinite(box)) m.bad.Mark(image);
    uint64_t best = 0;
    for (int64_t truth = 0, row = image * m.truths; truth < m.truths; ++truth, ++row) {
      if (m.IsTruth(row))
        best = Max(best, ScoreIndexKey(Iou(box, BoxAt(&m.args.boxes[4 * row])), truth));
    }
    const int64_t at = image * m.anchors + anchor;
    m.best_truths[at] = best;
    m.args.matches[at] = -1;
    if (!m.op.mines()) return;

    const int64_t classes = m.args.logits.shape[2];
    const T* logits = &m.args.logits[at * classes];
    float score = 0;
    for (int64_t c = 1; c < classes; ++c) {
      score += std::exp(static_cast<float>(Widen(logits[c]) - Widen(logits[0])));
    }
    if (!IsModerateScore(score)) score = ExtremeNegativeScore(logits, classes);
    const bool is_candidate =
        ScoreOf(best) < m.op.negative_mining_thresh && !m.IsIgnored(image, anchor);
    m.negative_keys[at] = is_candidate ? ScoreIndexKey(score, anchor) : 0;
  });
  gpu.ForEachBlock<NoSharedMemory>(
      m.batch * m.truths, [=] DETOPS_DEVICE(const Block& block, NoSharedMemory&, int64_t row) {
        const auto any = [](int64_t) { return true; };
        const uint64_t key = m.IsTruth(row) ? m.BestAnchor(block, row / m.truths, row, any) : 0;
        block.Once([&] {
          m.best_anchors[row] = key;
          if (m.IsBad(row)) m.bad.Mark(row / m.truths);
        });
      });
}

// Takes the truth with the highest key. If its anchor has been taken meanwhile, it searches anew.
// The new IoU can only be lower, so a highest key whose anchor is free is the best of all pairs.
template <typename T>
DETOPS_DEVICE void MatchBipartite(const Block& block, const MultiBoxState<T>& m, int64_t image) {
  uint64_t* best_anchors = m.best_anchors + image * m.truths;
  int32_t* matches = &m.args.matches[image * m.anchors];
  const auto is_free = [&](int64_t anchor) { return matches[anchor] < 0; };
  while (const uint64_t top = block.Max(m.truths, [&](int64_t t) { return best_anchors[t]; })) {
    const int32_t truth = IndexOf(block.Max(
        m.truths, [&](int64_t t) { return best_anchors[t] == top ? ScoreIndexKey(0, t) : 0; }));
    const bool wins = is_free(IndexOf(top));
    const uint64_t next = wins ? 0 : m.BestAnchor(block, image, image * m.truths + truth, is_free);
    block.Once([&] {
      if (wins) matches[IndexOf(top)] = truth;
      best_anchors[truth] = next;
    });
  }
}

struct Histogram {
  static constexpr int kBits = 8, kBuckets = 1 << kBits;

  int32_t sizes[kBuckets];
  int32_t chosen, above;
};

// The least of the `wanted` highest keys, a digit at a time. Keys of 0 do not count.
DETOPS_DEVICE uint64_t RadixSelect(const Block& block, Histogram& histogram, const uint64_t* keys,
                                   int64_t count, int64_t wanted) {
  if (wanted == 0) return ~uint64_t{0};
  uint64_t prefix = 0;
  for (int shift = 64 - Histogram::kBits; shift >= 0; shift -= Histogram::kBits) {
    block.ForEach(Histogram::kBuckets, [&](int64_t bucket) { histogram.sizes[bucket] = 0; });
    block.ForEach(count, [&](int64_t n) {
      const uint64_t digit = (keys[n] ^ prefix) >> shift;
      if (keys[n] != 0 && digit < Histogram::kBuckets) AtomicAdd(&histogram.sizes[digit], 1);
    });
    block.ForEach(Histogram::kBuckets, [&](int64_t bucket) {
      int32_t above = 0;
      for (int other = 0; other < Histogram::kBuckets; ++other) {
        above += other > bucket ? histogram.sizes[other] : 0;
      }
      if (above < wanted && (wanted <= above + histogram.sizes[bucket] || bucket == 0)) {
        histogram.chosen = static_cast<int32_t>(bucket);
        histogram.above = above;
      }
    });
    prefix |= static_cast<uint64_t>(histogram.chosen) << shift;
    wanted -= histogram.above;
    if (wanted >= histogram.sizes[histogram.chosen]) break;
  }
  return Max<uint64_t>(prefix, 1);
}

template <typename T>
void MatchAndMine(const Gpu& gpu, const MultiBoxState<T>& m) {
  gpu.ForEachBlock<Histogram>(
      m.batch, [=] DETOPS_DEVICE(const Block& block, Histogram& histogram, int64_t image) {
        MatchBipartite(block, m, image);
        const int64_t first = image * m.anchors;
        const uint64_t positives = block.Sum(m.anchors, [&](int64_t anchor) {
          int32_t& match = m.args.matches[first + anchor];
          const uint64_t best = m.best_truths[first + anchor];
          if (match < 0 && ScoreOf(best) > LeastOverlap(m.op)) match = IndexOf(best);
          if (match >= 0 && m.op.mines()) m.negative_keys[first + anchor] = 0;
          return match >= 0;
        });
        if (!m.op.mines()) return;
        const uint64_t least = RadixSelect(block, histogram, m.negative_keys + first, m.anchors,
                                           NegativesWanted(m.op, static_cast<int64_t>(positives)));
        block.Once([&] { m.least_key[image] = least; });
      });
}

template <typename T>
void Run(const Gpu& gpu, const MultiBoxTarget& op, const MultiBoxTarget::Args<T>& args) {
  const int64_t batch = args.boxes.shape[0], truths = args.boxes.shape[1];
  const int64_t anchors = args.anchors.shape[1];
  const MultiBoxState<T> m = {op,
                              args,
                              batch,
                              anchors,
                              truths,
                              gpu.Scratch<uint64_t>(batch * truths),
                              gpu.Scratch<uint64_t>(batch * anchors),
                              gpu.Scratch<uint64_t>(op.mines() ? batch * anchors : 0),
                              gpu.Scratch<uint64_t>(batch),
                              BadImages(gpu, batch)};
  FindBestPairs(gpu, m);
  MatchAndMine(gpu, m);

  const Rows<Real<T>> box_targets(args.box_targets.data, 4);
  gpu.ForEach(batch, anchors, [=] DETOPS_DEVICE(int64_t image, int64_t anchor) {
    const int64_t at = image * anchors + anchor;
    if (m.bad.Has(image)) {
      // Truths compete for anchors, and anchors for the negatives' places, so none is unaffected.
      box_targets.Write(4 * at, 0, NanPack<Real<T>>());
      args.box_weights[at] = args.label_weights[at] = NAN;
      args.label_targets[at] = 0;  // which any loss can look up, on its way to the NaN
      args.matches[at] = -1;
      return;
    }
    if (args.matches[at] >= 0) return WritePositive(op, args, image, anchor, args.matches[at]);
    const bool negative =
        op.mines() ? m.negative_keys[at] >= m.least_key[image] : !m.IsIgnored(image, anchor);
    box_targets.Write(4 * at, 0, {});
    args.box_weights[at] = 0;
    args.label_targets[at] = negative ? 0 : static_cast<int32_t>(op.ignore_label);
    args.label_weights[at] = negative;
  });
}

}  // namespace

DETOPS_KERNEL(MultiBoxTarget)

}  // namespace detops
