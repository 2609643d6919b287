#include "cc/core/typed_op_def.h"

#include <algorithm>
#include <new>

#include "cc/core/memory.h"

namespace detops {
namespace {

std::string NextName(std::istream& list) {
  std::string field;
  std::getline(list, field, ',');
  return field.substr(field.find_last_of(" >") + 1);
}

size_t BytesOf(const Tensor& tensor) {
  size_t bytes = SizeOf(tensor.type);
  for (int64_t size : tensor.shape) bytes *= size;
  return bytes;
}

// Empty axes count as 1, so that no product of a tensor's sizes overflows in a kernel.
void RequireAddressable(const TensorSpec& spec, const Shape& shape) {
  double elements = 1;
  for (int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  Require(elements <= 0x1p44, "`", spec.name, "` is past the limit of 2^44 elements: its shape ",
          "is ", Listed<int64_t>{shape.data(), spec.rank}, ".");
}

void RequireTypes(const std::vector<TensorSpec>& specs, const std::vector<Tensor>& tensors,
                  DType type) {
  for (size_t i = 0; i < specs.size(); ++i) {
    const DType expected = specs[i].TypeFor(type);
    Require(tensors.at(i).type == expected, "`", specs[i].name, "` must have type ",
            NameOf(expected), ", but it has type ", NameOf(tensors[i].type), ".");
  }
}

}  // namespace

UntypedOpDef::UntypedOpDef(const char* op_name, bool takes_half, std::vector<PaddedAxis> axes) {
  name = op_name;
  padded_axes = std::move(axes);
  types = {DType::kFloat32};
  if (!kOnlyFloat32) types.push_back(DType::kFloat64);
  if (takes_half) types.insert(types.end(), {DType::kFloat16, DType::kBFloat16});
}

void UntypedOpDef::DeclareAttrs(const char* names, const AttrRefs& defaults) {
  std::istringstream list(names);
  for (const AttrRef& field : defaults) {
    std::visit([&](auto* value) { attrs.push_back({NextName(list), *value}); }, field);
  }
}

void UntypedOpDef::DeclareTensors(const char* names, const ViewRefs& narrow, const ViewRefs& wide) {
  using Role = TensorSpec::Role;
  std::istringstream list(names);
  for (size_t i = 0; i < narrow.size(); ++i) {
    const ViewRef& view = narrow[i];
    const Role role = view.type == wide[i].type      ? Role::kFixed
                      : view.type == DType::kFloat16 ? Role::kT
                                                     : Role::kReal;
    (view.is_input ? inputs : outputs).push_back({NextName(list), view.rank, role, view.type});
  }
}

void UntypedOpDef::SetAttrs(const AttrRefs& fields, const std::vector<AttrValue>& values) {
  for (size_t i = 0; i < fields.size(); ++i) {
    std::visit(
        [&](auto* field) { *field = std::get<std::decay_t<decltype(*field)>>(values.at(i)); },
        fields[i]);
  }
}

void UntypedOpDef::SetInputShapes(const ViewRefs& views, const std::vector<Shape>& shapes) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = shapes.at(i);
    Require(static_cast<int>(shape.size()) == inputs[i].rank, "`", inputs[i].name,
            "` must have rank ", inputs[i].rank, ", but it has rank ", shape.size(), ".");
    RequireAddressable(inputs[i], shape);
    std::copy(shape.begin(), shape.end(), views[i].sizes);
  }
}

void UntypedOpDef::GetOutputShapes(const ViewRefs& views, std::vector<Shape>* shapes) const {
  shapes->clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ViewRef& view = views[inputs.size() + i];
    RequireAddressable(outputs[i], shapes->emplace_back(view.sizes, view.sizes + view.rank));
  }
}

bool UntypedOpDef::Prepare(const Context& context, const Call& call) const {
  const DType type = call.inputs[TypedInput()].type;
  Require(std::count(types.begin(), types.end(), type), "`", inputs[TypedInput()].name,
          "` cannot have type ", NameOf(type), ".");
  RequireTypes(inputs, call.inputs, type);
  RequireTypes(outputs, call.outputs, type);
  size_t written = 0;
  for (const Tensor& output : call.outputs) {
    written += BytesOf(output);
    if (!IsGpu(context.backend)) PreferHugePages(output.data, BytesOf(output));
  }
  return written > 0;
}

Backend UntypedOpDef::BackendFor(const Context& context, DType type) {
  const bool narrowest = type == DType::kFloat64 && !IsGpu(context.backend);  // see backend.h
  return narrowest ? CpuBackends().front() : context.backend;
}

Status UntypedOpDef::CurrentFailure(const char* function) {
  const auto failure = [&](Code code, const char* message) {
    return Status{code, Concat(function, ": ", message)};
  };
  try {
    throw;
  } catch (const Error& error) {
    return failure(error.code, error.what());
  } catch (const std::bad_alloc&) {
    return failure(Code::kResourceExhausted, "out of memory.");
  } catch (const std::exception& error) {
    return failure(Code::kInternal, error.what());
  }
}

}  // namespace detops
