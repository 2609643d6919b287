// The check that two ragged arguments have as many rows as each other in every image. XLA drops
// TensorFlow's assertions, but it keeps an op whose result is used.
#pragma once

#include <string>

#include "cc/core/op.h"

namespace detops {

struct CheckRowLengths : OpBase {
  static constexpr const char* kName = "CheckRowLengths";
  static constexpr bool kTakesHalf = false;

  std::string argument = "first", other_argument = "second";  // their names, for the message
  DETOPS_FIELDS(argument, other_argument)

  template <typename T>
  struct Args {
    In<T, 1> values;
    In<int64_t, 1> lengths;        // [batch]
    In<int64_t, 1> other_lengths;  // [batch]
    Out<T, 1> checked;             // `values`; on a GPU, NaN if the lengths differ
    DETOPS_FIELDS(values, lengths, other_lengths, checked)
  };

  const char* Function() const { return "detops"; }

  void Infer(Args<float>& args) const {
    RequireShape("other_lengths", args.other_lengths.shape, args.lengths.shape, "(batch,)");
    args.checked.shape = args.values.shape;
  }
};

}  // namespace detops
