// The raw op behind linear_assignment: each image's one-to-one matching of least total cost.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct LinearAssignment : OpBase {
  static constexpr const char* kName = "LinearAssignment";
  static constexpr bool kTakesHalf = false;  // widening costs first changes no sum

  template <typename T>
  struct Args {
    In<T, 3> costs;           // [batch, rows, columns]
    In<int32_t, 1> counts;    // [batch]: how many of the columns are real
    Out<int32_t, 2> matches;  // [batch, rows]: a column, or -1
    DETOPS_FIELDS(costs, counts, matches)
  };

  const char* Function() const { return "linear_assignment"; }

  void Infer(Args<float>& args) const {
    // At worst, the time grows with the square of the shorter side times the longer one.
    constexpr int64_t kMaxShorter = 8192, kMaxLonger = 1 << 24;
    const Dims<3>& costs = args.costs.shape;
    Require((costs[1] <= kMaxShorter || costs[2] <= kMaxShorter) && costs[1] <= kMaxLonger &&
                costs[2] <= kMaxLonger,
            "`costs` is past the limit of ", kMaxShorter, " on the shorter side of a matrix and ",
            "2^24 on the longer: its shape is ", costs, ".");
    RequireShape("counts", args.counts.shape, {costs[0]}, "(batch,)");
    args.matches.shape = {Either(costs[0], args.counts.shape[0]), costs[1]};
  }
};

}  // namespace detops
