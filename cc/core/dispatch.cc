// Which backends this build and this machine have, and which of their fast paths have run.
#include <cstdlib>

#include "cc/core/fast_paths.h"
#include "cc/core/op_def.h"

namespace detops {

const char* NameOf(Backend backend) {
  constexpr const char* kNames[] = {"sse2", "avx2", "avx512", "neon", "emulated", "cuda"};
  return kNames[static_cast<int>(backend)];
}

std::vector<Backend> CpuBackends() {
#ifdef __x86_64__
  std::vector<Backend> backends;
#ifdef DETOPS_HAS_SSE2
  backends.push_back(Backend::kSse2);
#endif
  // F16C, which those kernels use too, is older than AVX2 on both Intel and AMD.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return backends;
#ifdef DETOPS_HAS_AVX2
  backends.push_back(Backend::kAvx2);
#endif
#ifdef DETOPS_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    backends.push_back(Backend::kAvx512);
  }
#endif
  return backends;
#else
  return {Backend::kNeon};
#endif
}

static Status ChooseCpuBackend(Backend* chosen) {
  if (CpuBackends().empty()) {
    return {Code::kInvalidArgument,
            "This CPU runs none of the instruction sets that were built. Add sse2 to DETOPS_ISAS."};
  }
  const char* forced = std::getenv("DETOPS_ISA");
  std::string names;
  for (Backend backend : CpuBackends()) {
    *chosen = backend;
    if (forced && std::string_view(forced) == NameOf(backend)) return {};
    names += Concat(names.empty() ? "" : ", ", NameOf(backend));
  }
  if (!forced || !*forced) return {};
  return {Code::kInvalidArgument, Concat("DETOPS_ISA is \"", forced,
                                         "\", but this build and this CPU run only: ", names, ".")};
}

Status DefaultCpuBackend(Backend* backend) {
  static Backend chosen;
  static const Status& status = *new Status(ChooseCpuBackend(&chosen));
  *backend = chosen;
  return status;
}

std::vector<std::string> TakeUsedFastPaths() {
  std::vector<std::string> names;
  uint32_t bits = used_fast_paths.exchange(0);
  for (const char* name : kFastPathNames) {
    if (bits & 1) names.push_back(name);
    bits >>= 1;
  }
  return names;
}

bool HasEmulatedBackend() {
#ifdef DETOPS_HAS_EMULATED
  return true;
#else
  return false;
#endif
}

}  // namespace detops
