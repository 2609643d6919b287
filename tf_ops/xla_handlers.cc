#include "tf_ops/xla_handlers.h"

#include <algorithm>

#include "xla/ffi/api/ffi.h"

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
Status Read(const ffi::Dictionary& attrs, std::string_view name, T* value) {
  using Stored = std::conditional_t<std::is_same_v<T, std::string>, std::string_view, T>;
  const ffi::ErrorOr<Stored> stored = attrs.get<Stored>(name);
  if (!stored.has_value()) {
    const char* type = std::is_same_v<T, int64_t> ? "an int64"
                       : std::is_same_v<T, float> ? "a float32"
                       : std::is_same_v<T, bool>  ? "a bool"
                                                  : "a string";
    return {Code::kInvalidArgument,
            Concat("detops: the attribute `", name, "` must be ", type, ", but it is ",
                   attrs.contains(name) ? "of another type." : "missing.")};
  }
  *value = *stored;
  return {};
}

ffi::Error Run(Context context, const ffi::RemainingArgs& args, const ffi::RemainingRets& results,
               const ffi::Dictionary& attrs) {
  std::string name;
  if (const Status status = Read(attrs, "op", &name); !status.ok()) return ToFfi(status);
  const auto op =
      std::find_if(Ops().begin(), Ops().end(), [&](auto* o) { return o->name == name; });
  if (op == Ops().end()) return ffi::Error::Internal("detops has no op \"" + name + "\".");

  Status status = Read(attrs, "deterministic", &context.deterministic);
  Call call;
  for (const AttrSpec& spec : (*op)->attrs) {
    AttrValue& value = call.attrs.emplace_back(spec.default_value);
    if (status.ok())
      status = std::visit([&](auto& v) { return Read(attrs, spec.name, &v); }, value);
  }
  if (!status.ok()) return ToFfi(status);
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
  context.allocate = [&](size_t bytes) { return scratch.Allocate(bytes, 16).value_or(nullptr); };
  return Run(context, args, results, attrs);
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    DetopsCpuHandler, RunOnCpu,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
XLA_FFI_DEFINE_HANDLER_SYMBOL(DetopsGpuHandler, RunOnGpu,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void*>>()
                                  .Ctx<ffi::ScratchAllocator>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs());

}  // namespace detops
