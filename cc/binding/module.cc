// The kernels as a Python module. Tensors arrive as addresses; detops_kernels makes that safe.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <thread>

#include "cc/core/op_def.h"

namespace detops {
namespace {

namespace py = pybind11;
using Description = std::tuple<uintptr_t, std::string, Shape>;  // address, type, shape

void Raise(const Status& status) {
  if (status.ok()) return;
  py::set_error(status.code == Code::kInvalidArgument     ? PyExc_ValueError
                : status.code == Code::kResourceExhausted ? PyExc_MemoryError
                                                          : PyExc_RuntimeError,
                status.message.c_str());
  throw py::error_already_set();
}

Backend BackendNamed(const std::string& name) {
  std::vector<Backend> backends = CpuBackends();
  if (HasEmulatedBackend()) backends.push_back(Backend::kEmulated);
  if (CudaVersion()) backends.push_back(Backend::kCuda);
  for (Backend backend : backends) {
    if (name == NameOf(backend)) return backend;
  }
  throw py::value_error("`backend` is \"" + name + "\", which this build or this CPU lacks.");
}

std::vector<Tensor> Tensors(const std::vector<TensorSpec>& specs,
                            const std::vector<Description>& descriptions) {
  std::vector<Tensor> tensors;
  for (const auto& [address, type_name, shape] : descriptions) {
    auto type = DType::kFloat16;
    while (type_name != NameOf(type)) {
      if (type == DType::kInt64) {
        throw py::value_error("`" + specs.at(tensors.size()).name + "` cannot have type " +
                              type_name + ".");
      }
      type = static_cast<DType>(static_cast<int>(type) + 1);
    }
    tensors.push_back({reinterpret_cast<void*>(address), type, shape});
  }
  return tensors;
}

std::vector<AttrValue> Attrs(const OpDef& op, const py::list& values) {
  std::vector<AttrValue> attrs;
  for (const AttrSpec& spec : op.attrs) {
    const py::object value = values[attrs.size()];
    try {
      attrs.push_back(std::visit([&](auto like) { return AttrValue(value.cast<decltype(like)>()); },
                                 spec.default_value));
    } catch (const py::cast_error&) {
      throw py::type_error("`" + spec.name + "` cannot be " + std::string(py::repr(value)) + ".");
    }
  }
  return attrs;
}

std::vector<std::string> Names(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

py::dict Defaults(const OpDef& op) {
  py::dict defaults;
  for (const AttrSpec& spec : op.attrs) defaults[spec.name.c_str()] = spec.default_value;
  return defaults;
}

// The type and shape of each output.
py::list Infer(const OpDef& op, const py::list& attrs, const std::vector<Description>& described) {
  const std::vector<Tensor> inputs = Tensors(op.inputs, described);
  std::vector<Shape> input_shapes, output_shapes;
  for (const Tensor& input : inputs) input_shapes.push_back(input.shape);
  Raise(op.Infer(Attrs(op, attrs), input_shapes, &output_shapes));
  py::list outputs;
  for (size_t i = 0; i < output_shapes.size(); ++i) {
    const DType type = op.outputs[i].TypeFor(inputs[op.TypedInput()].type);
    outputs.append(py::make_tuple(NameOf(type), output_shapes[i]));
  }
  return outputs;
}

void Run(const OpDef& op, const py::list& attrs, const std::vector<Description>& inputs,
         const std::vector<Description>& outputs, const std::string& backend, int threads,
         uintptr_t stream, const py::function& allocate, bool deterministic, uint64_t seed) {
  if (threads < 1) throw py::value_error(Concat("`threads` must be positive, not ", threads, "."));
  const Call call = {Attrs(op, attrs), Tensors(op.inputs, inputs), Tensors(op.outputs, outputs)};
  Context context = {BackendNamed(backend)};
  context.threads = threads;
  context.schedule = [](std::function<void()> task) { std::thread(std::move(task)).detach(); };
  context.stream = reinterpret_cast<void*>(stream);
  context.allocate = [&](size_t bytes) -> void* {
    const py::gil_scoped_acquire locked;
    try {
      return reinterpret_cast<void*>(allocate(bytes).cast<uintptr_t>());
    } catch (const py::error_already_set&) {
      return nullptr;
    }
  };
  context.deterministic = deterministic;
  context.seed = seed;
  const Status status = [&] {
    const py::gil_scoped_release unlocked;
    return op.Run(context, call);
  }();
  Raise(status);
}

}  // namespace

PYBIND11_MODULE(_binding, module) {
  using namespace py::literals;
  py::class_<OpDef>(module, "Op")
      .def_readonly("name", &OpDef::name)
      .def_property_readonly("inputs", [](const OpDef& op) { return Names(op.inputs); })
      .def_property_readonly("outputs", [](const OpDef& op) { return Names(op.outputs); })
      .def_property_readonly("attrs", Defaults)
      .def("infer", Infer)
      .def("run", Run, "attrs"_a, "inputs"_a, "outputs"_a, "backend"_a, "threads"_a, "stream"_a,
           "allocate"_a, "deterministic"_a, "seed"_a);
  module.def("ops", Ops, py::return_value_policy::reference);
  module.def("cuda_version", CudaVersion);
  module.def("cuda_problem", CudaProblem);
  module.def("has_emulated_backend", HasEmulatedBackend);
  module.def("take_used_fast_paths", TakeUsedFastPaths);
  module.def("cpu_backends", [] {
    std::vector<std::string> names;
    for (Backend backend : CpuBackends()) names.push_back(NameOf(backend));
    return names;
  });
  module.def("default_isa", [] {
    Backend backend;
    Raise(DefaultCpuBackend(&backend));
    return NameOf(backend);
  });
}

}  // namespace detops
