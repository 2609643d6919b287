// The kernel library's whole interface. The TensorFlow, XLA and Python adapters loop over Ops()
// and know no op by name.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cc/core/context.h"
#include "cc/core/error.h"
#include "cc/core/types.h"

#define DETOPS_API __attribute__((visibility("default")))

namespace detops {

using Shape = std::vector<int64_t>;  // -1 for a size that is not known yet
using AttrValue = std::variant<int64_t, float, bool, std::string>;

struct Tensor {
  void* data;
  DType type;
  Shape shape;
};

struct Call {
  std::vector<AttrValue> attrs;
  std::vector<Tensor> inputs, outputs;
};

struct TensorSpec {
  // kT: the op's element type. kReal: Real<T>. kFixed: always `fixed_type`.
  enum class Role { kT, kReal, kFixed };

  std::string name;
  int rank;
  Role role;
  DType fixed_type;

  DType TypeFor(DType t) const {
    if (role == Role::kFixed) return fixed_type;
    return role == Role::kT || t == DType::kFloat64 ? t : DType::kFloat32;
  }
};

struct AttrSpec {
  std::string name;
  AttrValue default_value;
};

// XLA runs an op whose row count depends on data at the count's upper bound. These entries name
// the axes that share that count, and the value that makes an input's extra rows harmless.
struct PaddedAxis {
  std::string_view tensor;
  int axis;
  double fill = 0;
};

class OpDef {
 public:
  virtual ~OpDef() = default;

  // The op's only shape and attribute check.
  virtual Status Infer(const std::vector<AttrValue>& attrs, const std::vector<Shape>& inputs,
                       std::vector<Shape>* outputs) const = 0;

  // Expects the shapes that Infer accepted and returned. Safe for any values.
  virtual Status Run(const Context& context, const Call& call) const = 0;

  // The index of the input whose type is the op's element type T.
  int TypedInput() const {
    int index = 0;
    while (inputs[index].role != TensorSpec::Role::kT) ++index;
    return index;
  }

  std::string name;
  std::vector<TensorSpec> inputs, outputs;
  std::vector<AttrSpec> attrs;
  std::vector<DType> types;  // that T may take
  std::vector<PaddedAxis> padded_axes;
};

DETOPS_API const std::vector<const OpDef*>& Ops();

DETOPS_API const char* NameOf(Backend backend);

// The instruction sets that this CPU runs, slowest first.
DETOPS_API std::vector<Backend> CpuBackends();

// The fastest of those, or the one that DETOPS_ISA names.
DETOPS_API Status DefaultCpuBackend(Backend* backend);

DETOPS_API bool HasEmulatedBackend();

// The names of the fast paths (fast_paths.h) that this process has used since the last call.
DETOPS_API std::vector<std::string> TakeUsedFastPaths();

// Such as "13.0", or null in a build without CUDA.
DETOPS_API const char* CudaVersion();

// Why this machine's GPUs cannot run the CUDA kernels that were built. Empty if they can, and if
// there is no driver or nothing was built.
DETOPS_API std::string CudaProblem();

inline bool UsesCuda() { return CudaVersion() && CudaProblem().empty(); }

}  // namespace detops
