// The raw op behind most functions' data_format="channels_first": a batch of matrix
// transpositions. TensorFlow's own CPU kernel moves one element at a time.
#pragma once

#include "cc/core/op.h"

namespace detops {

struct SwapAxes : OpBase {
  static constexpr const char* kName = "SwapAxes";

  template <typename T>
  struct Args {
    In<T, 3> values;    // [batch, rows, cols]
    Out<T, 3> swapped;  // [batch, cols, rows]
    DETOPS_FIELDS(values, swapped)
  };

  const char* Function() const { return "data_format"; }
  static std::vector<PaddedAxis> PaddedAxes() { return {{"values", 0}, {"swapped", 0}}; }

  void Infer(Args<float>& args) const {
    args.swapped.shape = {args.values.shape[0], args.values.shape[2], args.values.shape[1]};
  }
};

}  // namespace detops
