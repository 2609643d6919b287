// Whether this machine's driver and GPUs can run the CUDA kernels that were built.
#include "cc/core/op_def.h"

#ifdef DETOPS_HAS_CUDA
#include <dlfcn.h>

#include <algorithm>
#include <optional>

namespace detops {
namespace {

// Compute capabilities are written as nvcc has them, 86 for 8.6, and CUDA versions as the driver
// has them, 12040 for 12.4.
using Capabilities = std::vector<int>;
constexpr int kRuntimeVersion = 1000 * DETOPS_CUDA_MAJOR + 10 * DETOPS_CUDA_MINOR;

std::string VersionText(int version) { return Concat(version / 1000, ".", version % 1000 / 10); }

// The driver's libraries, which a machine may lack. All their functions return 0 for success.
class Library {
 public:
  explicit Library(const char* name) : handle_(dlopen(name, RTLD_LAZY)) {}

  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = handle_ ? dlsym(handle_, name) : nullptr;
    return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* handle_;
};

// Those of all the machine's GPUs, without starting CUDA.
std::optional<Capabilities> InstalledGpus() {
  const Library nvml("libnvidia-ml.so.1");
  if (!nvml.Call("nvmlInit_v2")) return std::nullopt;
  unsigned count = 0;
  bool known = nvml.Call("nvmlDeviceGetCount_v2", &count);
  Capabilities found;
  for (unsigned index = 0; index < count; ++index) {
    void* gpu = nullptr;
    int major = 0, minor = 0;
    known = known && nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &gpu) &&
            nvml.Call("nvmlDeviceGetCudaComputeCapability", gpu, &major, &minor);
    found.push_back(10 * major + minor);
  }
  nvml.Call("nvmlShutdown");
  return known ? std::optional(found) : std::nullopt;
}

// Those of the GPUs that this process may use.
Capabilities VisibleGpus(const Library& driver) {
  int count = 0;
  if (!driver.Call("cuInit", 0u) || !driver.Call("cuDeviceGetCount", &count)) return {};
  Capabilities found;
  for (int index = 0; index < count; ++index) {
    constexpr int kMajor = 75, kMinor = 76;  // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
    int gpu = 0, major = 0, minor = 0;
    if (driver.Call("cuDeviceGet", &gpu, index) &&
        driver.Call("cuDeviceGetAttribute", &major, kMajor, gpu) &&
        driver.Call("cuDeviceGetAttribute", &minor, kMinor, gpu)) {
      found.push_back(10 * major + minor);
    }
  }
  return found;
}

std::string ProblemWith(const Capabilities& gpus, int driver_version) {
  const Capabilities machine_code = {DETOPS_CUDA_MACHINE_CODE}, ptx = {DETOPS_CUDA_PTX};
  for (int gpu : gpus) {
    // Machine code runs on later GPUs of its major version, and PTX on all later ones.
    const auto runs = [=](int built) { return built <= gpu && built / 10 == gpu / 10; };
    if (std::any_of(machine_code.begin(), machine_code.end(), runs)) continue;
    const bool has_ptx = std::any_of(ptx.begin(), ptx.end(), [=](int n) { return n <= gpu; });
    if (has_ptx && driver_version >= kRuntimeVersion) continue;
    return Concat("The build has no machine code for a GPU of compute capability ", gpu / 10, ".",
                  gpu % 10, has_ptx ? ", and the driver is too old to compile its PTX." : ".",
                  gpu < 75 ? " That GPU needs a build with nvcc 12." : "");
  }
  return "";
}

std::string FindProblem() {
  const Library driver("libcuda.so.1");
  int version = 0;
  if (!driver.Call("cuDriverGetVersion", &version)) return "";
  if (version / 1000 < DETOPS_CUDA_MAJOR) {
    return Concat("The build needs a driver for CUDA ", DETOPS_CUDA_MAJOR,
                  ", but this one supports only ", VersionText(version),
                  ". Update the driver, or build with an nvcc that it supports.");
  }
  // Starting CUDA fixes CUDA_VISIBLE_DEVICES and rules out fork(), so it is the last resort.
  const std::optional<Capabilities> installed = InstalledGpus();
  if (installed && ProblemWith(*installed, version).empty()) return "";
  return ProblemWith(VisibleGpus(driver), version);
}

}  // namespace

const char* CudaVersion() {
  static const std::string& version = *new std::string(VersionText(kRuntimeVersion));
  return version.c_str();
}

std::string CudaProblem() {
  static const std::string& problem = *new std::string(FindProblem());
  return problem;
}

}  // namespace detops

#else

namespace detops {

const char* CudaVersion() { return nullptr; }
std::string CudaProblem() { return ""; }

}  // namespace detops

#endif
