// The CPU kernel of linear_assignment. problem.h has the algorithm.
//
// Each thread solves whole images. A source's costs are first copied side by side, so that a step
// of the search takes a vector of targets at a time.
#include "cc/ops/linear_assignment/op.h"

#include "cc/ops/linear_assignment/problem.h"
#include "cc/simd/rows.h"
#include "cc/simd/transpose.h"

namespace detops {
inline namespace DETOPS_BACKEND {
namespace {

template <typename T>
class Solver {
 public:
  Solver(int64_t sources, int64_t targets)
      : stride_(RoundUp(targets, kLanes<T>)),
        costs_(RoundUp(sources, kLanes<T>) * stride_),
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
  bool CopyCosts(const AssignmentProblem<T> problem) {
    constexpr int kSide = kLanes<T>;
    const Reader<T> given(problem.costs, problem.rows * problem.row_size);
    const int64_t columns = problem.columns();
    auto valid = IsCost(Vec<T>{});
    for (int64_t row = 0; row < problem.rows; row += kSide) {
      for (int64_t column = 0; column < columns; column += kSide) {
        Square<T> square;
#pragma GCC unroll 16
        for (int n = 0; n < kSide; ++n) {
          const int64_t at = Min(row + n, problem.rows - 1) * problem.row_size + column;
          given.Prefetch(at + 2 * kSide * problem.row_size);
          square[n] = KeepFirst<T>(given.Vector(at), row + n < problem.rows ? columns - column : 0,
                                   INFINITY);
          valid &= IsCost(square[n]);
        }
        if (problem.rows_are_targets) Transpose<T>(square);
        T* first =
            &costs_[problem.rows_are_targets ? column * stride_ + row : row * stride_ + column];
        for (int n = 0; n < kSide; ++n) Store(first + n * stride_, square[n]);
      }
    }
    return !Any(~valid);
  }

  // Returns false if the source cannot be matched at a finite cost.
  bool Match(int64_t start) {
    visited_.clear();
    double distance = 0;
    for (int64_t source = start;;) {
      distance = source == start ? Start(source) : Relax(source, distance);
      if (!IsFinite(distance)) return false;
      const int32_t target = TargetAt(distance);
      source = source_of_[target];
      // Most searches end at their first target, and need to know only how that was reached.
      if (visited_.empty() && source < 0) previous_[target] = start;
      if (visited_.empty() && source >= 0) std::fill(previous_.begin(), previous_.end(), start);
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

  // The first step of a search, whose source's dual is still 0. Returns the least distance.
  double Start(int64_t source) {
    const T* costs = &costs_[source * stride_];
    const double* duals = target_duals_.data();
    double* distances = distances_.data();
    Vec<double> least = Broadcast<double>(INFINITY);
    for (int64_t n = 0, end = stride_; n < end; n += kLanes<double>) {
      const Vec<double> path = LoadAsDoubles(costs + n) - Load(duals + n);
      Store(distances + n, path);
      least = Min(path, least);
    }
    return AcrossLanes(least, Smaller())[0];
  }

  // Shortens the paths that can go through `source`, and returns the least distance of a target.
  double Relax(int64_t source, double distance) {
    const T* costs = &costs_[source * stride_];
    const double *duals = target_duals_.data(), source_dual = source_duals_[source];
    double* distances = distances_.data();
    int64_t* previous = previous_.data();
    Vec<double> least = Broadcast<double>(INFINITY);
    for (int64_t n = 0, end = stride_; n < end; n += kLanes<double>) {
      const Vec<double> known = Load(distances + n);
      const Vec<double> path =
          Extended(distance, LoadAsDoubles(costs + n), source_dual, Load(duals + n));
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
  const Buffer<T> costs_;
  std::vector<double> source_duals_, target_duals_, distances_, tie_breaks_;
  std::vector<int64_t> previous_;
  std::vector<int32_t> source_of_, target_of_;  // -1 while free
  std::vector<Visited> visited_;
};

template <typename T>
void Solve(const AssignmentProblem<T>& problem) {
  std::fill_n(problem.matches, problem.rows, -1);
  Solver<T> solver(problem.sources, problem.targets);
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
