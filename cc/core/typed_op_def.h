// Turns an op's struct (op.h) into the OpDef that adapters see.
#pragma once

#include <algorithm>
#include <new>

#include "cc/core/memory.h"
#include "cc/core/op.h"

namespace detops {

template <typename Op>
class TypedOpDef final : public OpDef {
 public:
  TypedOpDef() {
    name = Op::kName;
    padded_axes = Op::PaddedAxes();
    types = {DType::kFloat32};
    if (!kOnlyFloat32) types.push_back(DType::kFloat64);
    if (Op::kTakesHalf) types.insert(types.end(), {DType::kFloat16, DType::kBFloat16});

    Op defaults;
    std::istringstream attr_names(Op::kFieldNames);
    ForEachField(defaults, [&](auto& value) { attrs.push_back({NextName(attr_names), value}); });

    // A tensor's role shows in how its type differs between Args<Half> and Args<double>.
    const std::vector<DType> wide_types = TypesOf<double>();
    auto wide = wide_types.begin();
    Args<Half> narrow;
    std::istringstream tensor_names(narrow.kFieldNames);
    ForEachField(narrow, [&](auto& view) {
      const DType type = TypeOf(view);
      const Role role = type == *wide++           ? Role::kFixed
                        : type == DType::kFloat16 ? Role::kT
                                                  : Role::kReal;
      (kIsInput<decltype(view)> ? inputs : outputs)
          .push_back({NextName(tensor_names), view.kRank, role, type});
    });
  }

  Status Infer(const std::vector<AttrValue>& values, const std::vector<Shape>& input_shapes,
               std::vector<Shape>* output_shapes) const override {
    return Guard(values, [&](const Op& op) {
      Args<float> args{};
      size_t index = 0;
      ForEachField(args, [&](auto& view) {
        if (!kIsInput<decltype(view)>) return;
        const Shape& shape = input_shapes.at(index);
        Require(static_cast<int>(shape.size()) == view.kRank, "`", inputs[index].name,
                "` must have rank ", view.kRank, ", but it has rank ", shape.size(), ".");
        RequireAddressable(inputs[index++], shape);
        std::copy(shape.begin(), shape.end(), view.shape.sizes);
      });
      op.Infer(args);
      output_shapes->clear();
      ForEachField(args, [&](auto& view) {
        if (kIsInput<decltype(view)>) return;
        const Shape shape(view.shape.sizes, view.shape.sizes + view.kRank);
        RequireAddressable(outputs[output_shapes->size()], shape);
        output_shapes->push_back(shape);
      });
    });
  }

  Status Run(const Context& context, const Call& call) const override {
    return Guard(call.attrs, [&](const Op& op) {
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
      const bool narrowest = type == DType::kFloat64 && !IsGpu(context.backend);  // see backend.h
      const Backend backend = narrowest ? CpuBackends().front() : context.backend;
      if (written > 0) KernelFor(backend)(context, op, type, call);
    });
  }

 private:
  using Role = TensorSpec::Role;
  template <typename T>
  using Args = typename Op::template Args<T>;

  static auto KernelFor(Backend backend) {
    switch (backend) {
#define DETOPS_CASE(backend) \
  case Backend::backend:     \
    return &Kernel<Op, Backend::backend>;
#ifdef DETOPS_HAS_SSE2
      DETOPS_CASE(kSse2)
#endif
#ifdef DETOPS_HAS_AVX2
      DETOPS_CASE(kAvx2)
#endif
#ifdef DETOPS_HAS_AVX512
      DETOPS_CASE(kAvx512)
#endif
#ifdef DETOPS_HAS_NEON
      DETOPS_CASE(kNeon)
#endif
#ifdef DETOPS_HAS_CUDA
      DETOPS_CASE(kCuda)
#endif
#ifdef DETOPS_HAS_EMULATED
      DETOPS_CASE(kEmulated)
#endif
#undef DETOPS_CASE
      default:
        Refuse("this build has no ", NameOf(backend), " kernels.");
    }
  }

  // Runs `body` on the op with these attributes. No exception gets past.
  template <typename Body>
  static Status Guard(const std::vector<AttrValue>& values, Body body) {
    Op op;
    const auto failure = [&](Code code, const char* message) {
      return Status{code, Concat(op.Function(), ": ", message)};
    };
    try {
      size_t index = 0;
      ForEachField(op, [&](auto& attr) {
        attr = std::get<std::decay_t<decltype(attr)>>(values.at(index++));
      });
      body(op);
      return {};
    } catch (const Error& error) {
      return failure(error.code, error.what());
    } catch (const std::bad_alloc&) {
      return failure(Code::kResourceExhausted, "out of memory.");
    } catch (const std::exception& error) {
      return failure(Code::kInternal, error.what());
    }
  }

  static size_t BytesOf(const Tensor& tensor) {
    size_t bytes = SizeOf(tensor.type);
    for (int64_t size : tensor.shape) bytes *= size;
    return bytes;
  }

  // Empty axes count as 1, so that no product of a tensor's sizes overflows in a kernel.
  static void RequireAddressable(const TensorSpec& spec, const Shape& shape) {
    double elements = 1;
    for (int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
    Require(elements <= 0x1p44, "`", spec.name, "` is past the limit of 2^44 elements: its shape ",
            "is ", Listed<int64_t>{shape.data(), spec.rank}, ".");
  }

  static void RequireTypes(const std::vector<TensorSpec>& specs, const std::vector<Tensor>& tensors,
                           DType type) {
    for (size_t i = 0; i < specs.size(); ++i) {
      const DType expected = specs[i].TypeFor(type);
      Require(tensors.at(i).type == expected, "`", specs[i].name, "` must have type ",
              NameOf(expected), ", but it has type ", NameOf(tensors[i].type), ".");
    }
  }

  template <typename T, int kRank>
  static DType TypeOf(const View<T, kRank>&) {
    return DTypeOf<std::remove_const_t<T>>();
  }

  template <typename T>
  static std::vector<DType> TypesOf() {
    std::vector<DType> found;
    Args<T> args;
    ForEachField(args, [&](auto& view) { found.push_back(TypeOf(view)); });
    return found;
  }

  // Takes the next name from a DETOPS_FIELDS list such as "this->features, grad".
  static std::string NextName(std::istream& list) {
    std::string field;
    std::getline(list, field, ',');
    return field.substr(field.find_last_of(" >") + 1);
  }
};

}  // namespace detops
