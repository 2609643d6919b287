// The GPU kernel of linear_assignment. problem.h has the algorithm. A block of threads solves each
// image, and a step of the search gives each thread a target.
#include "cc/ops/linear_assignment/op.h"

#include "cc/gpu/gpu.h"
#include "cc/ops/linear_assignment/problem.h"

namespace detops {
namespace {

// One image's search. Each array has room for the longer side.
struct PathSearch {
  static constexpr int64_t kRealArrays = 3, kIndexArrays = 4;

  DETOPS_DEVICE PathSearch(double* reals, int32_t* indices, int64_t room)
      : source_duals(reals),
        target_duals(reals + room),
        distances(reals + 2 * room),
        previous(indices),
        source_of(indices + room),
        target_of(indices + 2 * room),
        visited(indices + 3 * room) {}

  double *source_duals, *target_duals, *distances;
  int32_t *previous, *source_of, *target_of, *visited;
};

// Returns false if the source cannot be matched at a finite cost.
template <typename T>
DETOPS_DEVICE bool MatchSource(const Block& block, const AssignmentProblem<T>& problem,
                               const PathSearch& search, int32_t start) {
  int32_t source = start, target = -1;
  double distance = 0;
  while (source >= 0) {
    const Ranked<double> nearest = block.Min(problem.targets, [&](int64_t n) -> Ranked<double> {
      // A target's own thread marks it, which saves a barrier in each step.
      const bool is_first_step = target < 0;
      if (is_first_step || n == target) search.visited[n] = !is_first_step;
      if (search.visited[n]) return {};
      const double known = is_first_step ? INFINITY : search.distances[n];
      const double path = Extended(distance, problem.Cost(source, n), search.source_duals[source],
                                   search.target_duals[n]);
      if (path < known) search.previous[n] = source;
      search.distances[n] = Min(path, known);
      return {Min(path, known), TieBreak(n, search.source_of[n] >= 0)};
    });
    if (!IsFinite(nearest.value)) return false;
    distance = nearest.value;
    target = nearest.index % kTaken;
    source = search.source_of[target];
  }
  block.ForEach(problem.targets, [&](int64_t n) {
    if (!search.visited[n]) return;
    search.source_duals[search.source_of[n]] += distance - search.distances[n];
    search.target_duals[n] -= distance - search.distances[n];
  });
  block.Once([&] {
    search.source_duals[start] += distance;
    Augment(target, search.previous, search.source_of, search.target_of);
  });
  return true;
}

template <typename T>
DETOPS_DEVICE void SolveImage(const Block& block, const AssignmentProblem<T>& problem,
                              const PathSearch& search) {
  const int64_t count = problem.columns();
  const auto is_bad = [&](int64_t n) {
    return !IsCost(problem.costs[n / count * problem.row_size + n % count]);
  };
  if (block.Sum(problem.rows * count, is_bad) > 0) return;

  block.ForEach(problem.targets, [&](int64_t n) {
    search.source_duals[n] = search.target_duals[n] = 0;
    search.source_of[n] = search.target_of[n] = -1;
  });
  for (int32_t source = 0; source < problem.sources; ++source) {
    if (!MatchSource(block, problem, search, source)) return;
  }
  block.ForEach(problem.sources, [&](int64_t n) { problem.WriteMatch(n, search.target_of[n]); });
}

template <typename T>
void Run(const Gpu& gpu, const LinearAssignment&, const LinearAssignment::Args<T>& args) {
  const int64_t batch = args.costs.shape[0], room = Max(args.costs.shape[1], args.costs.shape[2]);
  double* reals = gpu.Scratch<double>(batch * PathSearch::kRealArrays * room);
  int32_t* indices = gpu.Scratch<int32_t>(batch * PathSearch::kIndexArrays * room);
  gpu.Fill(args.matches.data, args.matches.size(), 0xff);
  gpu.ForEachBlock<NoSharedMemory>(
      batch, [=] DETOPS_DEVICE(const Block& block, NoSharedMemory&, int64_t image) {
        const int64_t count = args.counts[image];
        if (count < 0 || count > args.costs.shape[2]) return;
        SolveImage(block, AssignmentProblem<T>(args, image, count),
                   PathSearch(reals + image * PathSearch::kRealArrays * room,
                              indices + image * PathSearch::kIndexArrays * room, room));
      });
}

}  // namespace

DETOPS_KERNEL(LinearAssignment)

}  // namespace detops
