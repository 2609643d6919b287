// How an op is declared. An op is a struct that derives from OpBase, with:
//
//   kName          its name after "Detops"; SavedModels store it, so it never changes
//   Function()     the Python function that error messages name
//   attributes     members with defaults, listed by DETOPS_FIELDS
//   Args<T>        its In and Out views, inputs first, listed by DETOPS_FIELDS
//   Infer(args)    checks attributes and input shapes, then sets the output shapes
//
// T is the op's float type, which at least one input has. A tensor of Real<T> is float64 beside
// float64 and else float32. Any other element type is fixed.
//
// Infer also runs while a graph is traced, when a size may be kUnknown. Agree(), Either() and
// RequireShape() in view.h allow for that.
//
// An op may also set:
//
//   kTakesHalf     false if T is only float32 or float64
//   PaddedAxes()   the axes whose size may depend on data under XLA (op_def.h)
#pragma once

#include <vector>

#include "cc/core/op_def.h"
#include "cc/core/view.h"

// WithFields passes all fields to one call. A std::tuple of them would be slow to compile.
#define DETOPS_FIELDS(...)                                 \
  static constexpr const char* kFieldNames = #__VA_ARGS__; \
  template <typename Use>                                  \
  auto WithFields(Use use) {                               \
    return use(__VA_ARGS__);                               \
  }

namespace detops {

// For quick builds under a sanitizer: each type is another copy of every kernel.
#ifdef DETOPS_ONLY_FLOAT32
constexpr bool kOnlyFloat32 = true;
#else
constexpr bool kOnlyFloat32 = false;
#endif

// Defaults that an op may hide.
struct OpBase {
  static constexpr bool kTakesHalf = !kOnlyFloat32;
  DETOPS_FIELDS()
  static std::vector<PaddedAxis> PaddedAxes() { return {}; }
};

template <typename Struct, typename Visit>
void ForEachField(Struct& fields, Visit visit) {
  fields.WithFields([&](auto&... field) { (visit(field), ...); });
}

template <typename V>
constexpr bool kIsInput = std::is_const_v<typename std::decay_t<V>::Element>;

template <typename Op, typename T>
typename Op::template Args<T> BindArgs(const Call& call) {
  typename Op::template Args<T> args{};
  auto input = call.inputs.begin(), output = call.outputs.begin();
  ForEachField(args, [&](auto& view) {
    const Tensor& tensor = kIsInput<decltype(view)> ? *input++ : *output++;
    view.data = static_cast<decltype(view.data)>(tensor.data);
    for (int axis = 0; axis < view.kRank; ++axis) view.shape.sizes[axis] = tensor.shape[axis];
  });
  return args;
}

// Calls `run` with the call's tensors as Args of the element type `type`.
template <typename Op, bool kHasFloat64, typename Run>
void WithArgs(DType type, const Call& call, Run run) {
  if constexpr (Op::kTakesHalf) {
    if (type == DType::kFloat16) return run(BindArgs<Op, Half>(call));
    if (type == DType::kBFloat16) return run(BindArgs<Op, BFloat16>(call));
  }
  if constexpr (kHasFloat64 && !kOnlyFloat32) {
    if (type == DType::kFloat64) return run(BindArgs<Op, double>(call));
  }
  run(BindArgs<Op, float>(call));
}

// Defined by DETOPS_KERNEL in the op's cpu.cc and gpu.cu. One that is missing fails the link.
template <typename Op, Backend>
void Kernel(const Context& context, const Op& op, DType type, const Call& call);

}  // namespace detops
