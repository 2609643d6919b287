// The GPU kernel of soft_nms. soft_cpu.cc states the plain algorithm, in which each kept box waits
// for the one before it. So an image gets one block of threads. In each step, that decays the
// scores by the box kept last, and finds the highest of them.
#include "cc/ops/nms/op.h"

#include "cc/gpu/gpu.h"
#include "cc/ops/nms/candidate.h"
#include "cc/ops/nms/ranking.h"

namespace detops {
namespace {

template <typename T>
void Run(const Gpu& gpu, const SoftNms& op, const SoftNms::Args<T>& args) {
  const int64_t batch = args.boxes.shape[0], count = args.boxes.shape[1];
  gpu.Fill(args.indices.data, args.indices.size(), 0xff);
  gpu.Fill(args.kept_scores.data, args.kept_scores.size(), 0);

  Box<float>* boxes = gpu.Scratch<Box<float>>(batch * count);
  float* penalties = gpu.Scratch<float>(batch * count);
  T* scores =
      gpu.Scratch<T>(batch * count);  // decayed; NaN for a box that is kept or takes no part
  ForEach(gpu, batch * count, [=] DETOPS_DEVICE(int64_t at) {
    boxes[at] = OrderedBoxAt(&args.boxes[4 * at]);
    penalties[at] = 0;
    scores[at] = Rank(args, op.score_threshold, at) == kDropped<T> ? NAN : args.scores[at];
  });

  gpu.ForEachBlock<NoSharedMemory>(
      batch, [=] DETOPS_DEVICE(const Block& block, NoSharedMemory&, int64_t image) {
        Candidate<Box<float>> kept = {};  // At first it is empty, and overlaps nothing.
        const auto decay = [&](int64_t index) -> Ranked<T> {
          const int64_t at = image * count + index;
          const Box<float> box = boxes[at];
          T score = scores[at];
          if (Intersection(box, kept.box) > 0 && score > op.score_threshold &&
              LabelAt(args, at) == kept.label) {
            const float iou = Iou(box, kept.box);
            penalties[at] += iou * iou;
            scores[at] = score = args.scores[at] * std::exp(-penalties[at] / op.sigma);
          }
          if (!(score > op.score_threshold)) return {};
          return {-score, static_cast<int32_t>(index)};
        };

        int32_t slot = 0;
        for (; slot < op.max_outputs; ++slot) {
          const Ranked<T> best = block.Min(count, decay);
          if (best.is_none()) break;
          const int64_t at = image * count + best.index;
          kept = {boxes[at], LabelAt(args, at), best.index};
          block.Once([&] {
            args.indices[image * op.max_outputs + slot] = best.index;
            args.kept_scores[image * op.max_outputs + slot] = -best.value;
            scores[at] = NAN;
          });
        }
        block.Once([&] { args.counts[image] = slot; });
      });
}

}  // namespace

DETOPS_KERNEL(SoftNms)

}  // namespace detops
