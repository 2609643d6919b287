// Lends the mock device TensorFlow's CPU kernels for the stock ops that surround ours. Without
// them, those ops would run on the CPU, and their copies would hide the ones that we cause.
#include "tensorflow/core/framework/kernel_def.pb.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace {

namespace tf = tensorflow;

class CpuKernelOnDevice : public tf::OpKernel {
 public:
  explicit CpuKernelOnDevice(tf::OpKernelConstruction* construction) : OpKernel(construction) {
    absl::Status status;
    cpu_ = tf::CreateOpKernel(tf::DEVICE_CPU, construction->device(),
                              construction->device()->GetAllocator({}), def(),
                              construction->graph_def_version(), &status);
    OP_REQUIRES_OK(construction, status);
  }

  void Compute(tf::OpKernelContext* step) override { cpu_->Compute(step); }

 private:
  std::unique_ptr<tf::OpKernel> cpu_;
};

// A real GPU's kernels for int32 mostly work in host memory, so that type is left to the CPU.
bool TakesInt32(const tf::KernelDef& kernel) {
  for (const auto& constraint : kernel.constraint()) {
    if (constraint.name() == "T" || constraint.name() == "Tparams") {
      for (int type : constraint.allowed_values().list().type()) {
        if (type == tf::DT_INT32) return true;
      }
    }
  }
  return false;
}

}  // namespace

extern "C" void LendKernels(const char* op) {
  const tf::KernelList kernels = tf::GetRegisteredKernelsForOp(op);
  for (const tf::KernelDef& kernel : kernels.kernel()) {
    if (kernel.device_type() != "CPU" || !kernel.label().empty() || TakesInt32(kernel)) continue;
    auto* lent = new tf::KernelDef(kernel);
    lent->set_device_type("GPU");
    tf::kernel_factory::OpKernelRegistrar(
        lent, "CpuKernelOnDevice", [](tf::OpKernelConstruction* construction) -> tf::OpKernel* {
          return new CpuKernelOnDevice(construction);
        });
  }
}
