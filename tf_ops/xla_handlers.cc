// Runs the custom calls that xla_lowering.cc emits. Uses only XLA's header-only FFI.
#include <algorithm>

#include "cc/core/op_def.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // declared by the header only from TensorFlow 2.22 on
}

namespace detops {
namespace {

namespace ffi = xla::ffi;

// In the order of DType.
constexpr ffi::DataType kFfiTypes[] = {ffi::F16, ffi::BF16, ffi::F32, ffi::F64, ffi::S32, ffi::S64};

ffi::Error ToFfi(const Status& status) {
  if (status.ok()) return ffi::Error::Success();
  return {status.code == Code::kInvalidArgument     ? ffi::ErrorCode::kInvalidArgument
          : status.code == Code::kResourceExhausted ? ffi::ErrorCode::kResourceExhausted
                                                    : ffi::ErrorCode::kInternal,
          status.message};
}

Tensor Describe(const ffi::AnyBuffer& buffer) {
  const auto* type = std::find(kFfiTypes, std::end(kFfiTypes), buffer.element_type());
  const auto sizes = buffer.dimensions();
  return {
      buffer.untyped_data(), static_cast<DType>(type - kFfiTypes), {sizes.begin(), sizes.end()}};
}

template <typename T>
T Read(const ffi::Dictionary& attrs, std::string_view name, const T& fallback) {
  using Stored = std::conditional_t<std::is_same_v<T, std::string>, std::string_view, T>;
  const ffi::ErrorOr<Stored> value = attrs.get<Stored>(name);
  return value.has_value() ? T(*value) : fallback;
}

ffi::Error Run(const Context& context, const ffi::RemainingArgs& args,
               const ffi::RemainingRets& results, const ffi::Dictionary& attrs) {
  const auto name = Read<std::string>(attrs, "op", "");
  const auto op =
      std::find_if(Ops().begin(), Ops().end(), [&](auto* o) { return o->name == name; });
  if (op == Ops().end()) return ffi::Error::Internal("detops has no op \"" + name + "\".");

  Call call;
  for (const AttrSpec& spec : (*op)->attrs) {
    const auto read = [&](const auto& like) { return AttrValue(Read(attrs, spec.name, like)); };
    call.attrs.push_back(std::visit(read, spec.default_value));
  }
  for (size_t i = 0; i < args.size(); ++i) {
    call.inputs.push_back(Describe(*args.get<ffi::AnyBuffer>(i)));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    call.outputs.push_back(Describe(**results.get<ffi::AnyBuffer>(i)));
  }
  return ToFfi((*op)->Run(context, call));
}

// May itself run on `pool`, which Cpu::ForEach allows for.
ffi::Error RunOnCpu(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets results,
                    ffi::Dictionary attrs) {
  Context context = {};
  if (const Status status = DefaultCpuBackend(&context.backend); !status.ok()) return ToFfi(status);
  context.threads = std::max(static_cast<int>(pool.num_threads()), 1);
  context.schedule = [&](std::function<void()> task) { pool.Schedule(std::move(task)); };
  return Run(context, args, results, attrs);
}

ffi::Error RunOnGpu(void* stream, ffi::ScratchAllocator scratch, ffi::RemainingArgs args,
                    ffi::RemainingRets results, ffi::Dictionary attrs) {
  Context context = {Backend::kCuda};
  context.stream = stream;
  context.deterministic = Read(attrs, "deterministic", false);
  context.allocate = [&](size_t bytes) { return scratch.Allocate(bytes, 16).value_or(nullptr); };
  return Run(context, args, results, attrs);
}

XLA_FFI_DEFINE_HANDLER(
    kCpuHandler, RunOnCpu,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER(kGpuHandler, RunOnGpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Ctx<ffi::ScratchAllocator>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attrs());
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), "detops", "Host", kCpuHandler);
XLA_FFI_REGISTER_HANDLER(ffi::GetXlaFfiApi(), "detops", "CUDA", kGpuHandler);

}  // namespace
}  // namespace detops
