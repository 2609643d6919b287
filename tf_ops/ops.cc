// Registers every op of the kernel library with TensorFlow: its signature, its shape function, and
// its CPU and GPU OpKernels.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/util/determinism.h"
#include "tf_ops/adapter.h"
#include "xla/stream_executor/stream.h"

namespace detops {
namespace {

using Role = TensorSpec::Role;

absl::Status InferShapes(const OpDef& op, tf::shape_inference::InferenceContext* graph) {
  std::vector<AttrValue> attrs;
  TF_RETURN_IF_ERROR(ReadAttrs(op, graph, &attrs));
  std::vector<Shape> inputs, outputs;
  for (int i = 0; i < graph->num_inputs(); ++i) {
    const auto input = graph->input(i);
    Shape& shape = inputs.emplace_back(graph->RankKnown(input) ? 0 : op.inputs[i].rank, -1);
    for (int axis = 0; axis < graph->Rank(input); ++axis) {
      shape.push_back(graph->Value(graph->Dim(input, axis)));
    }
  }
  TF_RETURN_IF_ERROR(ToAbsl(op.Infer(attrs, inputs, &outputs)));
  for (int i = 0; i < graph->num_outputs(); ++i) {
    std::vector<tf::shape_inference::DimensionHandle> dims;
    for (int64_t size : outputs[i]) dims.push_back(graph->MakeDim(size));
    graph->set_output(i, graph->MakeShape(dims));
  }
  return absl::OkStatus();
}

std::string Declare(const TensorSpec& spec) {
  const char* type = spec.role == Role::kT      ? "T"
                     : spec.role == Role::kReal ? "Real"
                                                : NameOf(spec.fixed_type);
  return Concat(spec.name, ": ", type);
}

struct DeclareAttr {
  std::string operator()(int64_t value) const { return Concat("int = ", value); }
  std::string operator()(float value) const { return Concat("float = ", value); }
  std::string operator()(bool value) const { return Concat("bool = ", value ? "true" : "false"); }
  std::string operator()(const std::string& value) const { return "string = '" + value + "'"; }
};

void RegisterOp(const OpDef& op) {
  tf::register_op::OpDefBuilderWrapper builder(TensorFlowName(op).c_str());
  bool takes_real = false;
  for (const TensorSpec& input : op.inputs) {
    builder.Input(Declare(input));
    takes_real |= input.role == Role::kReal;
  }
  for (const TensorSpec& output : op.outputs) builder.Output(Declare(output));

  std::string types;
  for (DType type : op.types) types += Concat(types.empty() ? "" : ", ", NameOf(type));
  builder.Attr("T: {" + types + "}");
  if (takes_real) builder.Attr("Real: {float32, float64}");
  for (const AttrSpec& attr : op.attrs) {
    builder.Attr(attr.name + ": " + std::visit(DeclareAttr(), attr.default_value));
  }
  builder.SetShapeFn([&op](auto* graph) { return InferShapes(op, graph); });
  builder();
}

Tensor Describe(const tf::Tensor& tensor) {
  const auto* type = std::find(kTensorFlowTypes, std::end(kTensorFlowTypes), tensor.dtype());
  const auto sizes = tensor.shape().dim_sizes();
  return {tensor.data(), static_cast<DType>(type - kTensorFlowTypes), {sizes.begin(), sizes.end()}};
}

class Kernel : public KernelFor<tf::OpKernel> {
 public:
  using KernelFor::KernelFor;

 protected:
  absl::Status Run(tf::OpKernelContext* step, const Context& context) const {
    Call call = {attrs_, {}, {}};
    std::vector<Shape> input_shapes, output_shapes;
    for (int i = 0; i < step->num_inputs(); ++i) {
      input_shapes.push_back(call.inputs.emplace_back(Describe(step->input(i))).shape);
    }
    TF_RETURN_IF_ERROR(ToAbsl(op_->Infer(attrs_, input_shapes, &output_shapes)));
    for (int i = 0; i < step->num_outputs(); ++i) {
      tf::Tensor* output = nullptr;
      TF_RETURN_IF_ERROR(step->allocate_output(i, tf::TensorShape(output_shapes[i]), &output));
      call.outputs.push_back(Describe(*output));
    }
    return ToAbsl(op_->Run(context, call));
  }
};

class CpuKernel : public Kernel {
 public:
  using Kernel::Kernel;

  void Compute(tf::OpKernelContext* step) override {
    Context context = {};
    OP_REQUIRES_OK(step, ToAbsl(DefaultCpuBackend(&context.backend)));
    const auto* pool = step->device()->tensorflow_cpu_worker_threads();
    context.threads = pool->num_threads;
    context.schedule = [pool](std::function<void()> task) {
      pool->workers->Schedule(std::move(task));
    };
    OP_REQUIRES_OK(step, Run(step, context));
  }
};

class GpuKernel : public Kernel {
 public:
  using Kernel::Kernel;

  void Compute(tf::OpKernelContext* step) override {
    // Freed when this returns, which is safe: whatever reuses the memory is queued behind us.
    std::vector<tf::Tensor> scratch;
    Context context = {Backend::kCuda};
    context.stream = step->op_device_context()->stream()->platform_specific_handle().stream;
    context.deterministic = tf::OpDeterminismRequired();
    context.allocate = [&](size_t bytes) -> void* {
      tf::Tensor& tensor = scratch.emplace_back();
      const tf::TensorShape shape = {static_cast<int64_t>(bytes)};
      return step->allocate_temp(tf::DT_UINT8, shape, &tensor).ok() ? tensor.data() : nullptr;
    };
    OP_REQUIRES_OK(step, Run(step, context));
  }
};

[[maybe_unused]] const bool registered = [] {
  for (const OpDef* op : Ops()) RegisterOp(*op);
  RegisterKernels<CpuKernel>(tf::DEVICE_CPU);
  if (UsesCuda()) RegisterKernels<GpuKernel>(tf::DEVICE_GPU);
  return true;
}();

}  // namespace
}  // namespace detops
