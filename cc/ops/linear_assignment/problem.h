// The assignment problem of one image, and the algorithm that the CPU and the GPU share: shortest
// augmenting paths (Jonker and Volgenant, 1987), for rectangular costs as in Crouse (2016).
//
// The shorter side's items are "sources", and each must get a "target" on the longer side. Each
// source and target has a dual variable, and a pair's reduced cost is its cost less both duals. For
// one source after another:
//
//   1. Dijkstra's search by reduced cost finds the nearest free target. From a target that is
//      taken, the search goes on at no cost to the source that has it.
//   2. The duals of all that it visited move, so that the path's pairs have a reduced cost of 0.
//   3. Each source on the path takes the target after it.
//
// Every backend does the same float64 sums and breaks ties alike, and so finds the same matching.
#pragma once

#include "cc/ops/linear_assignment/op.h"

#include "cc/core/numeric.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename T>
struct AssignmentProblem {
  // `count` columns are real.
  DETOPS_INLINE AssignmentProblem(const LinearAssignment::Args<T>& args, int64_t image,
                                  int64_t count)
      : rows(args.costs.shape[1]),
        row_size(args.costs.shape[2]),
        costs(args.costs.data + image * rows * row_size),
        matches(args.matches.data + image * rows),
        rows_are_targets(count <= rows),
        sources(rows_are_targets ? count : rows),
        targets(rows_are_targets ? rows : count) {}

  DETOPS_INLINE int64_t columns() const { return rows_are_targets ? sources : targets; }

  DETOPS_INLINE double Cost(int64_t source, int64_t target) const {
    return costs[rows_are_targets ? target * row_size + source : source * row_size + target];
  }

  DETOPS_INLINE void WriteMatch(int64_t source, int64_t target) const {
    matches[rows_are_targets ? target : source] =
        static_cast<int32_t>(rows_are_targets ? source : target);
  }

  int64_t rows, row_size;
  const T* costs;
  int32_t* matches;
  bool rows_are_targets;
  int64_t sources, targets;
};

// False for NaN and -inf, which leave an image without matches.
template <typename V>
DETOPS_INLINE auto IsCost(V cost) {
  return cost > -INFINITY;
}

// The length of a path that has reached a source at `distance` and goes on to a target.
template <typename V>
DETOPS_INLINE V Extended(double distance, V cost, double source_dual, V target_dual) {
  return distance + cost - source_dual - target_dual;
}

// Among the nearest targets the least of these wins: a free one, since it ends the search.
constexpr int32_t kTaken = 1 << 24;
DETOPS_INLINE int32_t TieBreak(int64_t target, bool is_taken) {
  return static_cast<int32_t>(target) + (is_taken ? kTaken : 0);
}

// Step 3. `previous` has the source from which the search reached each target.
template <typename Index>
DETOPS_INLINE void Augment(int32_t target, const Index* previous, int32_t* source_of,
                           int32_t* target_of) {
  while (target >= 0) {
    const auto source = static_cast<int32_t>(previous[target]);
    const int32_t released = target_of[source];
    source_of[target] = source;
    target_of[source] = target;
    target = released;
  }
}

}  // namespace DETOPS_BACKEND
}  // namespace detops
