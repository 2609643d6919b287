// The CPU kernels of deformable_attention and of its gradients.
//
// The plain algorithm, for each head of each query:
//
//   attended[query, head, :] = sum over its points, and over each one's corners on the map,
//                              of the corner's weight * values[corner's cell, head, :]
//
// geometry.h defines the corners. The backward pass visits the same ones. It adds the weighted
// gradient to each corner's cell, and takes the dot product of the gradient with the cell's values,
// from which the gradients of the point's location and weight follow. One thread sums all of an
// image's head, so there are no atomics.
//
// The corners are found for a vector of points at a time (cpu_corners.h). The other steps, with
// their gains (docs/architecture.md has the method):
//
//   1. The work goes head by head, on a packed copy of the head's values (cpu_head.h; 1.6x).
//   2. That order reads the points with long strides, so later queries' are prefetched (1.3x).
//   3. Corners off the map read a cell of zeros, so that no branch depends on them
//      (decoder, the kernel alone: 1.3x).
#include "cc/ops/deformable_attention/op.h"

#include "cc/ops/deformable_attention/cpu_corners.h"
#include "cc/ops/deformable_attention/cpu_head.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

// A head is seldom deeper than this many vectors, and each width of block is more code to compile.
constexpr int kHeadVectors = 4;

constexpr int64_t kQueriesAhead = 4;  // to prefetch

template <typename T, typename R = Real<T>>
void Attend(const ImageHead<T>& head, const AttentionPoints<R>& points, Range queries,
            const Out<T, 4>& output) {
  const int64_t depth = head.depth, stride = head.stride;
  const Writer<T> attended(output, depth);
  std::vector<CornerList<R>> lists(points.lists());
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    points.Prefetch(head.Of(query + kQueriesAhead));
    Vec<R> nan_if_bad{};
    for (size_t n = 0; n < lists.size(); ++n) {
      nan_if_bad += points.List(head.Of(query), n * points.kPoints, lists[n]);
    }
    nan_if_bad = AcrossLanes(nan_if_bad, Plus());
    ForEachChannelBlock<T, kHeadVectors>({0, depth}, [&](auto block) DETOPS_INLINED {
      // The left and the right corners are summed apart, so that neither waits for the other.
      VecArray<R, block.kVectors> sums[2] = {};
      for (const CornerList<R>& list : lists) {
        list.ForEach([&](int corner, int, int64_t cell, Vec<R> weight) DETOPS_INLINED {
          const auto row = head.values.Read(cell * stride, block);
          auto& sum = sums[corner % 2];
          for (int v = 0; v < block.kVectors; ++v) sum[v] = MulAdd(weight, row[v], sum[v]);
        });
      }
      for (int v = 0; v < block.kVectors; ++v) sums[0][v] += sums[1][v] + nan_if_bad;
      attended.Write(head.Of(query) * depth, block, sums[0]);
    });
  }
}

template <typename T>
void Run(const Cpu& cpu, const DeformableAttention&, const DeformableAttention::Args<T>& args) {
  const AttentionPoints<Real<T>> points(args);
  const Dims<4>& shape = args.attended.shape;
  const int64_t cost_of_query = (1 + kCorners * points.count()) * shape[3];
  cpu.ForParts(shape[0] * shape[2], shape[1] * cost_of_query, [&](const Cpu& inner, int64_t index) {
    const ImageHead<T> head(args, index);
    inner.ForRanges(head.queries, cost_of_query, [&](int64_t begin, int64_t end) {
      Attend(head, points, {begin, end}, args.attended);
    });
  });
}

// The gradients of one head of one image.
template <typename T, typename R = Real<T>>
class HeadBackward {
 public:
  HeadBackward(const DeformableAttentionGrad::Args<T>& args, const AttentionPoints<R>& points,
               int64_t index)
      : args_(args),
        points_(points),
        head_(args, index),
        grad_(args.grad),
        room_(RoundUp(head_.depth, kLanes<R>)),
        sums_((head_.cells + 1) * room_) {}

  void Write() const {
    std::fill_n(sums_.data(), (head_.cells + 1) * room_, R{0});
    Products products{};
    for (int64_t query = 0; query < head_.queries; ++query) {
      points_.Prefetch(head_.Of(query + kQueriesAhead));
      for (int64_t first = 0; first < points_.count(); first += kPoints) {
        AddPoints(query, first, products);
      }
    }
    const int64_t depth = head_.depth;
    for (int64_t cell = 0; cell < head_.cells; ++cell) {
      T* target = args_.values_grad.data + head_.origin + cell * head_.heads * depth;
      for (int64_t c = 0; c < depth; c += kLanes<R>) {
        StoreFirst(target + c, Load(&sums_[cell * room_ + c]), depth - c);
      }
    }
  }

 private:
  static constexpr int kPoints = CornerList<R>::kPoints;

  // For each slot of a CornerList, a vector whose lanes add up to that corner's dot product.
  using Products = VecArray<R, CornerList<R>::kSlots>;

  void AddPoints(int64_t query, int64_t first, Products& products) const {
    const int64_t head = head_.Of(query), depth = head_.depth, stride = head_.stride, room = room_;
    CornerList<R> list;
    points_.List(head, first, list);
    ForEachChannelBlock<T, kHeadVectors>({0, depth}, [&](auto block) DETOPS_INLINED {
      constexpr int kLast = block.kVectors - 1;
      grad_.Prefetch(head_.Of(query + kQueriesAhead) * depth, block);
      const auto grad = grad_.Read(head * depth, block);
      R* const sums = sums_.data() + block.first;
      list.ForEach([&](int, int slot, int64_t cell, Vec<R> weight) DETOPS_INLINED {
        const auto row = head_.values.Read(cell * stride, block);
        Vec<R> dot = KeepFirst<R>(row[kLast] * grad[kLast], block.count - kLast * kLanes<R>);
        for (int v = 0; v < kLast; ++v) dot = MulAdd(row[v], grad[v], dot);
        products[slot] = block.first == 0 ? dot : products[slot] + dot;
        R* sum = sums + cell * room;
        for (int v = 0; v <= kLast; ++v, sum += kLanes<R>) {
          Store(sum, MulAdd(weight, grad[v], Load(sum)));
        }
      });
    });
    WritePointGradients(head, first, products);
  }

  DETOPS_INLINE void WritePointGradients(int64_t head, int64_t first,
                                         const Products& products) const {
    for (int n = 0; n < Min<int64_t>(points_.count() - first, kPoints); n += kLanes<R>) {
      const AttentionPoint<Vec<R>> points = points_.At(head, first + n);
      VecArray<R, kCorners> dots;
#pragma GCC unroll 4
      for (int corner = 0; corner < kCorners; ++corner) {
        Square<R> square;
        for (int p = 0; p < kLanes<R>; ++p) square[p] = products[corner * kPoints + n + p];
        dots[corner] = Where(points.IsOnMap(corner), AcrossRows<R>(square, Plus()));
      }
      const auto [by_x, by_y, by_weight] = points.Differentiate(dots);
      const auto [low, high] = Interleave(by_x, by_y);
      const int64_t at = head * points_.count() + first + n, left = points_.count() - first - n;
      StoreFirst(&args_.weights_grad[at], by_weight, left);
      StoreFirst(&args_.locations_grad[2 * at], low, 2 * left);
      StoreFirst(args_.locations_grad.data + 2 * at + kLanes<R>, high,
                 Max<int64_t>(2 * left - kLanes<R>, 0));
    }
  }

  const DeformableAttentionGrad::Args<T>& args_;
  const AttentionPoints<R>& points_;
  const ImageHead<T> head_;
  const Reader<T> grad_;
  const int64_t room_;
  const Buffer<R> sums_;  // [cells + 1, room]; the last row takes the corners off the map
};

template <typename T>
void Run(const Cpu& cpu, const DeformableAttentionGrad&,
         const DeformableAttentionGrad::Args<T>& args) {
  const AttentionPoints<Real<T>> points(args);
  const Dims<4>& shape = args.values.shape;
  const int64_t cost = (shape[1] + args.grad.shape[1] * kCorners * points.count()) * shape[3];
  cpu.ForParts(shape[0] * shape[2], cost,
               [&](const Cpu&, int64_t part) { HeadBackward<T>(args, points, part).Write(); });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(DeformableAttention)
DETOPS_KERNEL(DeformableAttentionGrad)

}  // namespace detops
