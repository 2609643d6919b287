// Stands between the OpKernels and libdetops_kernels.so, whose symbols these hide when they are
// loaded first. What is meant for CUDA runs on the emulated backend, if it is in device memory.
#include <dlfcn.h>

#include <atomic>

#include "cc/core/op_def.h"
#include "tests/mock_gpu/device.h"

namespace detops {
namespace {

class Redirected : public OpDef {
 public:
  explicit Redirected(const OpDef& real) : OpDef(real), real_(real) {}

  Status Infer(const std::vector<AttrValue>& attrs, const std::vector<Shape>& input_shapes,
               std::vector<Shape>* output_shapes) const override {
    return real_.Infer(attrs, input_shapes, output_shapes);
  }

  Status Run(const Context& context, const Call& call) const override {
    if (context.backend != Backend::kCuda) return real_.Run(context, call);
    for (const auto* tensors : {&call.inputs, &call.outputs}) {
      for (const Tensor& tensor : *tensors) {
        uint64_t size = SizeOf(tensor.type);
        for (int64_t side : tensor.shape) size *= side;
        if (size > 0 && !IsOnDevice(tensor.data, size)) return HostMemory();
      }
    }
    bool scratch_on_device = true;
    Context emulated = context;
    emulated.backend = Backend::kEmulated;
    emulated.seed = ++runs;
    emulated.allocate = [&](size_t size) {
      void* memory = context.allocate(size);
      scratch_on_device &= !memory || IsOnDevice(memory, size);
      return memory;
    };
    const Status status = real_.Run(emulated, call);
    return scratch_on_device ? status : HostMemory();
  }

  mutable std::atomic<int> runs = 0;

 private:
  Status HostMemory() const { return {Code::kInternal, name + " was handed host memory."}; }

  const OpDef& real_;
};

}  // namespace

const std::vector<const OpDef*>& Ops() {
  static const auto& redirected = *[] {
    const auto real_ops = reinterpret_cast<decltype(&Ops)>(dlsym(RTLD_NEXT, "_ZN6detops3OpsEv"));
    auto* ops = new std::vector<const OpDef*>;
    for (const OpDef* op : real_ops()) ops->push_back(new Redirected(*op));
    return ops;
  }();
  return redirected;
}

const char* CudaVersion() { return "mock"; }
std::string CudaProblem() { return ""; }

// How many times an op has run on the device.
extern "C" int RunsOf(const char* name) {
  for (const OpDef* op : Ops()) {
    if (op->name == name) return static_cast<const Redirected*>(op)->runs;
  }
  return 0;
}

}  // namespace detops
