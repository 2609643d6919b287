// The CPU kernel of linear_assignment. problem.h has the algorithm.
//
// Each thread solves whole images. A source's costs are first copied side by side, so that a step
// of the search takes a vector of targets at a time.
#include "cc/ops/linear_assignment/op.h"

#include "cc/ops/linear_assignment/problem.h"
#include "cc/simd/vec.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

class Solver {
 public:
  Solver(int64_t sources, int64_t targets)
      : stride_(RoundUp(targets, kLanes<double>)),
        costs_(sources * stride_),
        source_duals_(sources),
        target_duals_(stride_),
        distances_(stride_),
        tie_breaks_(stride_),
        previous_(stride_),
        source_of_(targets, -1),
        target_of_(sources, -1) {
    std::iota(tie_breaks_.begin(), tie_breaks_.end(), 0.0);
  }

  // Returns whether all are costs.
  template <typename T>
  bool CopyCosts(const AssignmentProblem<T> problem) {
    constexpr int kStep = kLanes<double>;
    Vec<int64_t> valid = Broadcast<int64_t>(-1);
    // A vector of targets at a time, whose rows stay in the cache if the copy transposes them.
    for (int64_t first = 0; first < stride_; first += kStep) {
      for (int64_t source = 0; source < problem.sources; ++source) {
        Vec<double> costs{};
        for (int n = 0; n < kStep; ++n)
          costs[n] = problem.Cost(source, Min(first + n, problem.targets - 1));
        valid &= IsCost(costs);
        Store(&costs_[source * stride_ + first],
              KeepFirst<double>(costs, problem.targets - first, INFINITY));
      }
    }
    return !Any(~valid);
  }

  // Returns false if the source cannot be matched at a finite cost.
  bool Match(int64_t start) {
    std::fill(distances_.begin(), distances_.end(), INFINITY);
    visited_.clear();
    double distance = 0;
    for (int64_t source = start;;) {
      distance = Relax(source, distance);
      if (!IsFinite(distance)) return false;
      const int32_t target = TargetAt(distance);
      source = source_of_[target];
      if (source < 0) {
        MoveDuals(start, distance);
        Augment(target, previous_.data(), source_of_.data(), target_of_.data());
        tie_breaks_[target] = TieBreak(target, true);
        return true;
      }
      // With these values no path reaches the target again, and it is never the nearest.
      visited_.push_back({target, distance, std::exchange(target_duals_[target], -INFINITY)});
      distances_[target] = INFINITY;
    }
  }

  int32_t TargetOf(int64_t source) const { return target_of_[source]; }

 private:
  struct Visited {
    int32_t target;
    double distance, dual;
  };

  // Shortens the paths that can go through `source`, and returns the least distance of a target.
  double Relax(int64_t source, double distance) {
    const double *costs = &costs_[source * stride_], *duals = target_duals_.data();
    const double source_dual = source_duals_[source];
    double* distances = distances_.data();
    int64_t* previous = previous_.data();
    Vec<double> least = Broadcast<double>(INFINITY);
    for (int64_t n = 0, end = stride_; n < end; n += kLanes<double>) {
      const Vec<double> known = Load(distances + n);
      const Vec<double> path = Extended(distance, Load(costs + n), source_dual, Load(duals + n));
      Store(previous + n, path < known ? Broadcast(source) : Load(previous + n));
      Store(distances + n, Min(path, known));
      least = Min(Min(path, known), least);
    }
    return AcrossLanes(least, Smaller())[0];
  }

  int32_t TargetAt(double distance) const {
    const Vec<double> none = Broadcast<double>(INFINITY);
    Vec<double> least = none;
    for (int64_t n = 0; n < stride_; n += kLanes<double>) {
      least = Min(Load(&distances_[n]) == distance ? Load(&tie_breaks_[n]) : none, least);
    }
    return static_cast<int32_t>(AcrossLanes(least, Smaller())[0]) % kTaken;
  }

  void MoveDuals(int64_t start, double length) {
    source_duals_[start] += length;
    for (const auto [target, distance, dual] : visited_) {
      source_duals_[source_of_[target]] += length - distance;
      target_duals_[target] = dual - (length - distance);
    }
  }

  const int64_t stride_;  // The targets, padded with some of infinite cost.
  const Buffer<double> costs_;
  std::vector<double> source_duals_, target_duals_, distances_, tie_breaks_;
  std::vector<int64_t> previous_;
  std::vector<int32_t> source_of_, target_of_;  // -1 while free
  std::vector<Visited> visited_;
};

template <typename T>
void Solve(const AssignmentProblem<T>& problem) {
  std::fill_n(problem.matches, problem.rows, -1);
  Solver solver(problem.sources, problem.targets);
  if (!solver.CopyCosts(problem)) return;
  for (int64_t source = 0; source < problem.sources; ++source) {
    if (!solver.Match(source)) return;
  }
  for (int64_t source = 0; source < problem.sources; ++source) {
    problem.WriteMatch(source, solver.TargetOf(source));
  }
}

template <typename T>
void Run(const Cpu& cpu, const LinearAssignment&, const LinearAssignment::Args<T>& args) {
  const int64_t batch = args.costs.shape[0], columns = args.costs.shape[2];
  for (int64_t image = 0; image < batch; ++image) {
    Require(0 <= args.counts[image] && args.counts[image] <= columns, "`counts` row ", image,
            " must be from 0 to the ", columns, " columns of `costs`, but it is ",
            args.counts[image], ".");
  }
  cpu.ForParts(batch, 8 * args.costs.shape[1] * columns, [&](const Cpu&, int64_t image) {
    Solve(AssignmentProblem<T>(args, image, args.counts[image]));
  });
}

}  // namespace
}  // namespace DETOPS_BACKEND

DETOPS_END_TARGET
DETOPS_KERNEL(LinearAssignment)

}  // namespace detops
