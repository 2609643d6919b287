// What the TensorFlow and XLA kernels share: names, types, attributes and errors.
#pragma once

#include "absl/status/status.h"
#include "cc/core/op_def.h"
#include "tensorflow/core/framework/kernel_def_builder.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace detops {

namespace tf = tensorflow;

inline std::string TensorFlowName(const OpDef& op) { return "Detops" + op.name; }

inline absl::Status ToAbsl(const Status& status) {
  switch (status.code) {
    case Code::kOk:
      return absl::OkStatus();
    case Code::kInvalidArgument:
      return absl::InvalidArgumentError(status.message);
    case Code::kResourceExhausted:
      return absl::ResourceExhaustedError(status.message);
    default:
      return absl::InternalError(status.message);
  }
}

// In the order of DType.
constexpr tf::DataType kTensorFlowTypes[] = {tf::DT_HALF,   tf::DT_BFLOAT16, tf::DT_FLOAT,
                                             tf::DT_DOUBLE, tf::DT_INT32,    tf::DT_INT64};

// `source` is a kernel's construction context or a shape function's context.
template <typename Source>
absl::Status ReadAttrs(const OpDef& op, Source* source, std::vector<AttrValue>* values) {
  for (const AttrSpec& spec : op.attrs) {
    AttrValue& value = values->emplace_back(spec.default_value);
    TF_RETURN_IF_ERROR(std::visit([&](auto& v) { return source->GetAttr(spec.name, &v); }, value));
  }
  return absl::OkStatus();
}

// A kernel of class Base that knows which op it stands for, and that op's attributes.
template <typename Base>
class KernelFor : public Base {
 public:
  explicit KernelFor(tf::OpKernelConstruction* construction) : Base(construction) {
    for (const OpDef* op : Ops()) {
      if (TensorFlowName(*op) == this->type_string()) op_ = op;
    }
    OP_REQUIRES_OK(construction, ReadAttrs(*op_, construction, &attrs_));
  }

 protected:
  const OpDef* op_ = nullptr;
  std::vector<AttrValue> attrs_;
};

// Registers Kernel for every op on `device`.
template <typename Kernel>
void RegisterKernels(const char* device) {
  for (const OpDef* op : Ops()) {
    tf::kernel_factory::OpKernelRegistrar(
        tf::KernelDefBuilder(TensorFlowName(*op).c_str()).Device(device).Build(), "DetopsKernel",
        [](tf::OpKernelConstruction* construction) -> tf::OpKernel* {
          return new Kernel(construction);
        });
  }
}

}  // namespace detops
