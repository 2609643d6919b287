// The PluggableDevice. Its streams do each piece of work at once.
#include "tests/mock_gpu/device.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

namespace {

// Never destroyed: TensorFlow frees tensors while the process exits.
std::mutex& mutex = *new std::mutex;
auto& allocations = *new std::map<const char*, uint64_t>;
std::atomic<uint64_t> largest_copy_to_host = 0;

void* Aligned(uint64_t size) { return std::aligned_alloc(256, (size / 256 + 1) * 256); }

void Allocate(const SP_Device*, uint64_t size, int64_t, SP_DeviceMemoryBase* memory) {
  *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, Aligned(size), size, 0};
  if (!memory->opaque) return;
  std::memset(memory->opaque, 0xCD, size);  // so that nothing can rely on zeros
  const std::lock_guard lock(mutex);
  allocations[static_cast<char*>(memory->opaque)] = size;
}

void Deallocate(const SP_Device*, SP_DeviceMemoryBase* memory) {
  const std::lock_guard lock(mutex);
  allocations.erase(static_cast<char*>(memory->opaque));
  std::free(memory->opaque);
}

void CopyToHost(void* host, const SP_DeviceMemoryBase* source, uint64_t size) {
  const std::lock_guard lock(mutex);
  if (size > largest_copy_to_host) largest_copy_to_host = size;
  std::memcpy(host, source->opaque, size);
}

// Converts to any callback that returns nothing.
constexpr auto kNothing = [](auto...) {};

void CreateExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor& e = *params->stream_executor;
  e.struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
  e.allocate = Allocate;
  e.deallocate = Deallocate;
  e.host_memory_allocate = [](auto, uint64_t size) { return Aligned(size); };
  e.host_memory_deallocate = [](auto, void* memory) { std::free(memory); };
  e.get_allocator_stats = [](auto...) -> TF_Bool { return false; };
  e.device_memory_usage = [](auto, int64_t* free, int64_t* total) -> TF_Bool {
    *free = *total = int64_t{8} << 30;
    return true;
  };

  e.create_stream = [](auto, SP_Stream* stream, auto) { *stream = SP_Stream(new char); };
  e.create_event = [](auto, SP_Event* event, auto) { *event = SP_Event(&mutex); };
  e.get_event_status = [](auto...) { return SE_EVENT_COMPLETE; };
  e.destroy_stream = kNothing;
  e.create_stream_dependency = kNothing;
  e.get_stream_status = kNothing;
  e.destroy_event = kNothing;
  e.record_event = kNothing;
  e.wait_for_event = kNothing;
  e.create_timer = kNothing;
  e.destroy_timer = kNothing;
  e.start_timer = e.stop_timer = kNothing;
  e.block_host_for_event = kNothing;
  e.synchronize_all_activity = kNothing;
  e.host_callback = [](auto, auto, SE_StatusCallbackFn callback, void* argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return true;
  };

  e.memcpy_dtoh = [](auto, auto, auto to, auto from, auto size, auto) {
    CopyToHost(to, from, size);
  };
  e.sync_memcpy_dtoh = [](auto, auto to, auto from, auto size, auto) {
    CopyToHost(to, from, size);
  };
  e.memcpy_htod = [](auto, auto, auto to, auto from, auto size, auto) {
    std::memcpy(to->opaque, from, size);
  };
  e.sync_memcpy_htod = [](auto, auto to, auto from, auto size, auto) {
    std::memcpy(to->opaque, from, size);
  };
  e.memcpy_dtod = [](auto, auto, auto to, auto from, auto size, auto) {
    std::memcpy(to->opaque, from->opaque, size);
  };
  e.sync_memcpy_dtod = [](auto, auto to, auto from, auto size, auto) {
    std::memcpy(to->opaque, from->opaque, size);
  };
  e.mem_zero = [](auto, auto, auto to, auto size, auto) { std::memset(to->opaque, 0, size); };
  e.memset = [](auto, auto, auto to, auto byte, auto size, auto) {
    std::memset(to->opaque, byte, size);
  };
  e.memset32 = [](auto, auto, auto to, uint32_t word, auto size, auto) {
    for (uint64_t n = 0; n < size / 4; ++n) static_cast<uint32_t*>(to->opaque)[n] = word;
  };
}

}  // namespace

bool IsOnDevice(const void* data, uint64_t size) {
  const auto* first = static_cast<const char*>(data);
  const std::lock_guard lock(mutex);
  auto block = allocations.upper_bound(first);
  if (block == allocations.begin()) return false;
  --block;
  return first + size <= block->first + block->second;
}

// In bytes, since the last call.
extern "C" uint64_t LargestCopyToHost() { return largest_copy_to_host.exchange(0); }

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  *params->platform = {SP_PLATFORM_STRUCT_SIZE, nullptr, "MOCK", "GPU", false, false, false};
  SP_PlatformFns& f = *params->platform_fns;
  f.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  f.get_device_count = [](auto, int* count, auto) { *count = 1; };
  f.create_device = [](auto, SE_CreateDeviceParams* device, auto) {
    device->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  };
  f.create_device_fns = [](auto, SE_CreateDeviceFnsParams* device, auto) {
    device->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  f.create_stream_executor = CreateExecutor;
  f.create_timer_fns = [](auto, SP_TimerFns* timer, auto) {
    timer->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
    timer->nanoseconds = [](auto) { return uint64_t{0}; };
  };
  f.destroy_device = kNothing;
  f.destroy_device_fns = kNothing;
  f.destroy_stream_executor = kNothing;
  f.destroy_timer_fns = kNothing;
  params->destroy_platform = kNothing;
  params->destroy_platform_fns = kNothing;
}
