// The GPU kernels of deformable_attention and of its gradients.
//
// The plain algorithm is that of cpu.cc. Here a thread takes a pack of four channels of one head.
// The values' gradient is added with atomics (gpu/scatter.h). Those of a point's location and
// weight are sums over a few threads.
#include "cc/ops/deformable_attention/op.h"

#include "cc/gpu/nan.h"
#include "cc/gpu/scatter.h"
#include "cc/ops/deformable_attention/geometry.h"

namespace detops {
namespace {

// A "head" below is a number in [batch, queries, heads].
template <typename T, typename R = Real<T>>
struct AttentionInputs {
  AttentionInputs(const Gpu& gpu, const DeformableAttentionBase::Inputs<T>& inputs)
      : values(inputs.values.data, inputs.values.shape[3]),
        locations(inputs.locations.data),
        weights(inputs.weights.data),
        levels(gpu.Scratch<AttentionLevel<R>>(inputs.levels.shape[0])),
        cells(inputs.values.shape[1]),
        queries(inputs.weights.shape[1]),
        heads(inputs.values.shape[2]),
        points(inputs.levels.shape[0]),
        all_heads(inputs.values.shape[0] * queries * heads) {}

  DETOPS_DEVICE AttentionPoint<R> Point(int64_t head, int64_t point) const {
    const int64_t at = head * points + point;
    const AttentionLevel<R> level = levels[point];
    // A bad level's first cell is NaN, which the weight passes on.
    const R weight = weights[at] + 0 * level.first_cell;
    return {level, locations[2 * at], locations[2 * at + 1], weight};
  }

  // Where the head's channels start in its image's first cell.
  DETOPS_DEVICE int64_t Origin(int64_t head) const {
    const int64_t query = head / heads;
    return (query / queries * cells * heads + head - query * heads) * values.channels;
  }

  // Calls visit(corner, offset of its channels) for the point's corners on the map.
  template <typename Visit>
  DETOPS_DEVICE void ForEachCorner(const AttentionPoint<R>& point, int64_t origin,
                                   Visit visit) const {
    for (int corner = 0; corner < kCorners; ++corner) {
      if (!point.IsOnMap(corner)) continue;
      visit(corner, origin + static_cast<int32_t>(point.Cell(corner)) * (heads * values.channels));
    }
  }

  Rows<const T> values;
  const R *locations, *weights;
  AttentionLevel<R>* levels;
  int64_t cells, queries, heads, points, all_heads;
};

template <typename T>
AttentionInputs<T> WithLevels(const Gpu& gpu, const DeformableAttentionBase::Inputs<T>& given) {
  using R = Real<T>;
  const AttentionInputs<T> inputs(gpu, given);
  ForEach(gpu, inputs.points, [=] DETOPS_DEVICE(int64_t point) {
    const int64_t* row = &given.levels[3 * point];
    inputs.levels[point] = {static_cast<R>(row[0]), static_cast<R>(row[1]), static_cast<R>(row[2])};
    if (!LevelFits(row, inputs.cells)) inputs.levels[point] = {NAN, 0, 0};
  });
  return inputs;
}

template <typename T>
void Run(const Gpu& gpu, const DeformableAttention&, const DeformableAttention::Args<T>& args) {
  using R = Real<T>;
  const AttentionInputs<T> in = WithLevels<T>(gpu, args);
  const Rows<T> attended(args.attended.data, in.values.channels);
  gpu.ForEach(in.all_heads, attended.packs(), [=] DETOPS_DEVICE(int64_t head, int64_t pack) {
    const int64_t origin = in.Origin(head);
    Pack<R> sum{};
    R nan_if_bad = 0;
    for (int64_t n = 0; n < in.points; ++n) {
      const AttentionPoint<R> point = in.Point(head, n);
      nan_if_bad += point.nan_if_bad();
      in.ForEachCorner(point, origin, [&](int corner, int64_t row) {
        sum = MulAdd(point.Weight(corner), in.values.Read(row, pack), sum);
      });
    }
    attended.Write(head * attended.channels, pack, nan_if_bad == 0 ? sum : NanPack<R>());
  });
}

template <typename T>
void Run(const Gpu& gpu, const DeformableAttentionGrad&,
         const DeformableAttentionGrad::Args<T>& args) {
  using R = Real<T>;
  const AttentionInputs<T> in = WithLevels<T>(gpu, args);
  const int64_t depth = in.values.channels;
  const Rows<const T> grads(args.grad.data, depth);

  const SumTarget<T> target = {args.values_grad.data, args.values_grad.size(), depth, depth,
                               in.queries * in.points};
  Scatter(gpu, target, in.all_heads, grads.packs(),
          [=] DETOPS_DEVICE(int64_t head, int64_t pack, const Sums<R>& sums) {
            const int64_t origin = in.Origin(head);
            const Pack<R> grad = grads.Read(head * depth, pack);
            for (int64_t n = 0; n < in.points; ++n) {
              const AttentionPoint<R> point = in.Point(head, n);
              in.ForEachCorner(point, origin, [&](int corner, int64_t row) {
                sums.Add(row, pack, Scaled(point.Weight(corner), grad));
              });
            }
          });
  FillRowsWithNan(gpu, args.values_grad, args.values_grad.shape[0], [=] DETOPS_DEVICE(int64_t) {
    bool is_bad = false;
    for (int64_t n = 0; n < in.points; ++n) is_bad |= !IsFinite(in.levels[n].first_cell);
    return is_bad;
  });

  gpu.SumLanes(
      in.all_heads * in.points,
      [=] DETOPS_DEVICE(int64_t at, int lane) {
        const int64_t head = at / in.points, origin = in.Origin(head);
        const AttentionPoint<R> point = in.Point(head, at - head * in.points);
        Pack<R> dots{};
        for (int64_t pack = lane; pack < grads.packs(); pack += kSumLanes) {
          const Pack<R> grad = grads.Read(head * depth, pack);
          in.ForEachCorner(point, origin, [&](int corner, int64_t row) {
            dots[corner] += Dot(in.values.Read(row, pack), grad);
          });
        }
        const auto [by_x, by_y, by_weight] = point.Differentiate(dots);
        return Pack<R>{by_x, by_y, by_weight, 0};
      },
      [=] DETOPS_DEVICE(int64_t at, const Pack<R>& gradients) {
        args.locations_grad[2 * at] = gradients[0];
        args.locations_grad[2 * at + 1] = gradients[1];
        args.weights_grad[at] = gradients[2];
      });
}

}  // namespace

DETOPS_KERNEL(DeformableAttention)
DETOPS_KERNEL(DeformableAttentionGrad)

}  // namespace detops
