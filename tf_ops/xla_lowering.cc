// Lowers every op to an XLA custom call, which xla_handlers.cc runs.
#include "absl/base/casts.h"
#include "absl/strings/str_format.h"
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow/core/util/determinism.h"
#include "tf_ops/adapter.h"
#include "tf_ops/xla_handlers.h"
#include "xla/ffi/api/api.h"
#include "xla/hlo/builder/xla_builder.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // declared by the header only from TensorFlow 2.22 on
}

namespace detops {
namespace {

// In the order of DType.
constexpr xla::PrimitiveType kXlaTypes[] = {xla::F16, xla::BF16, xla::F32,
                                            xla::F64, xla::S32,  xla::S64};

struct MlirLiteral {
  std::string operator()(int64_t value) const { return Concat(value, " : i64"); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  // Written as its bits, a float stays exact.
  std::string operator()(float value) const {
    return absl::StrFormat("0x%08X : f32", absl::bit_cast<uint32_t>(value));
  }
  std::string operator()(const std::string& value) const {
    std::string escaped;
    for (unsigned char letter : value) absl::StrAppendFormat(&escaped, "\\%02X", letter);
    return '"' + escaped + '"';
  }
};

class XlaKernel : public KernelFor<tf::XlaOpKernel> {
 public:
  using KernelFor::KernelFor;

  void Compile(tf::XlaOpKernelContext* graph) override { OP_REQUIRES_OK(graph, Lower(graph)); }

 private:
  const PaddedAxis* PaddingOf(const TensorSpec& spec) const {
    for (const PaddedAxis& padded : op_->padded_axes) {
      if (padded.tensor == spec.name) return &padded;
    }
    return nullptr;
  }

  // A size that depends on data (after boolean_mask, say) is known only by its bound, and the rows
  // past it hold junk. They are made padding, and the true size goes to `rows`.
  absl::StatusOr<xla::XlaOp> AtBound(const TensorSpec& spec, xla::XlaOp input,
                                     const xla::Shape& shape, xla::XlaOp* rows) const {
    const PaddedAxis* padded = PaddingOf(spec);
    for (int axis = 0; axis < spec.rank; ++axis) {
      if (!shape.is_dynamic_dimension(axis)) continue;
      if (!padded || padded->axis != axis) {
        return absl::InvalidArgumentError(
            Concat(type_string(), ": under XLA the size of axis ", axis, " of `", spec.name,
                   "` must not depend on data, but its shape is ", shape.ToString(),
                   ". Pad it to a fixed size, or compile without XLA."));
      }
      *rows = xla::GetDimensionSize(input, axis);
      input = xla::RemoveDynamicDimension(input, axis);
      const xla::Shape places = xla::ShapeUtil::MakeShape(xla::S32, shape.dimensions());
      const xla::XlaOp fill = xla::ConvertElementType(
          xla::ConstantR0(input.builder(), static_cast<float>(padded->fill)), shape.element_type());
      input = xla::Select(xla::Lt(xla::Iota(input.builder(), places, axis), *rows), input,
                          xla::Broadcast(fill, shape.dimensions()));
    }
    return input;
  }

  std::string Attributes() const {
    std::string text = Concat("{op = \"", op_->name,
                              "\", deterministic = ", MlirLiteral()(tf::OpDeterminismRequired()));
    for (size_t i = 0; i < attrs_.size(); ++i) {
      text += Concat(", ", op_->attrs[i].name, " = ", std::visit(MlirLiteral(), attrs_[i]));
    }
    return text + "}";
  }

  absl::Status Lower(tf::XlaOpKernelContext* graph) const {
    std::vector<xla::Shape> inputs, row_major_inputs, row_major_outputs;
    std::vector<Shape> input_shapes, output_shapes;
    for (int i = 0; i < graph->num_inputs(); ++i) {
      const absl::StatusOr<xla::Shape> shape = graph->InputXlaShape(i);
      TF_RETURN_IF_ERROR(shape.status());
      inputs.push_back(*shape);
      input_shapes.emplace_back(shape->dimensions().begin(), shape->dimensions().end());
      row_major_inputs.push_back(
          xla::ShapeUtil::MakeShapeWithDescendingLayout(shape->element_type(), input_shapes[i]));
    }
    TF_RETURN_IF_ERROR(ToAbsl(op_->Infer(attrs_, input_shapes, &output_shapes)));
    for (int i = 0; i < graph->num_outputs(); ++i) {
      const auto* type = std::find(kTensorFlowTypes, std::end(kTensorFlowTypes), output_type(i));
      row_major_outputs.push_back(xla::ShapeUtil::MakeShapeWithDescendingLayout(
          kXlaTypes[type - kTensorFlowTypes], output_shapes[i]));
    }

    std::vector<xla::XlaOp> operands;
    xla::XlaOp rows;
    for (int i = 0; i < graph->num_inputs(); ++i) {
      const auto operand = AtBound(op_->inputs[i], graph->Input(i), inputs[i], &rows);
      TF_RETURN_IF_ERROR(operand.status());
      operands.push_back(*operand);
    }
    const xla::XlaOp results = xla::CustomCallWithLayout(
        graph->builder(), "detops", operands, xla::ShapeUtil::MakeTupleShape(row_major_outputs),
        row_major_inputs, Attributes(), /*has_side_effect=*/false, /*output_operand_aliasing=*/{},
        /*literal=*/nullptr, xla::SCHEDULE_NONE, xla::API_VERSION_TYPED_FFI);
    for (int i = 0; i < graph->num_outputs(); ++i) {
      xla::XlaOp output = xla::GetTupleElement(results, i);
      const PaddedAxis* padded = PaddingOf(op_->outputs[i]);
      if (padded && rows.valid() && output_shapes[i].back() > 0) {
        output = xla::SetDimensionSize(output, rows, padded->axis);
      }
      graph->SetOutput(i, output);
    }
    return absl::OkStatus();
  }
};

// Not REGISTER_XLA_OP, which is silently ignored once TensorFlow has run its first op.
[[maybe_unused]] const bool registered = [] {
  RegisterKernels<XlaKernel>("XLA_CPU_JIT");
  if (UsesCuda()) RegisterKernels<XlaKernel>("XLA_GPU_JIT");
  return true;
}();

XLA_FFI_REGISTER_HANDLER(xla::ffi::GetXlaFfiApi(), "detops", "Host", DetopsCpuHandler);
XLA_FFI_REGISTER_HANDLER(xla::ffi::GetXlaFfiApi(), "detops", "CUDA", DetopsGpuHandler);

}  // namespace
}  // namespace detops
