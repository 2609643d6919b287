// Stands in for libcuda.so.1 and libnvidia-ml.so.1, as far as cc/core/cuda_support.cc uses them.
// Environment variables describe the machine; in each list, a GPU is three digits such as 075.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

static int Count(const char* list) { return std::strlen(std::getenv(list)) / 3; }
static int Capability(const char* list, long gpu) {
  return std::stoi(std::string(std::getenv(list), 3 * Count(list)).substr(3 * gpu, 3));
}

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = std::atoi(std::getenv("DRIVER_VERSION"));
  return 0;
}
int cuInit(unsigned) {
  std::fputs("cuInit\n", stderr);
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = Count("VISIBLE_GPUS");
  return 0;
}
int cuDeviceGet(int* gpu, int index) {
  *gpu = index;
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int gpu) {
  const int capability = Capability("VISIBLE_GPUS", gpu);
  *value = attribute == 75 ? capability / 10 : capability % 10;
  return 0;
}

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = Count("INSTALLED_GPUS");
  return 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* gpu) {
  *gpu = index;
  return 0;
}
int nvmlDeviceGetCudaComputeCapability(long gpu, int* major, int* minor) {
  *major = Capability("INSTALLED_GPUS", gpu) / 10;
  *minor = Capability("INSTALLED_GPUS", gpu) % 10;
  return 0;
}
}
