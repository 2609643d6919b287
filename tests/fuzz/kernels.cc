// A libFuzzer target: any raw op, on any backend, with any attributes, shapes and values.
// The sanitizers are the judge. Run it with kernels.sh.
#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "cc/core/op_def.h"

namespace detops {
namespace {

constexpr double kMostElements = 1 << 14;

double Elements(const Shape& shape) {
  double count = 1;
  for (int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

// Turns the fuzzer's bytes into values: mostly plausible ones, since those get past the checks.
class Choices : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  template <typename T>
  T OneOf(const std::vector<T>& items) {
    return items[ConsumeIntegralInRange<size_t>(0, items.size() - 1)];
  }

  int64_t Integer() {
    constexpr int64_t kRare[] = {1000, 4096, 65536, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, -2};
    const uint8_t byte = ConsumeIntegral<uint8_t>();
    return byte >= 248 ? kRare[byte - 248] : byte >= 224 ? -1 : byte % 16;
  }

  float Number() {
    constexpr float kRare[] = {NAN, INFINITY, -INFINITY, 1e38f, -1e38f, 3e9f, 262144, 1e-44f};
    const uint8_t byte = ConsumeIntegral<uint8_t>();
    if (byte >= 248) return kRare[byte - 248];
    if (byte == 247) return static_cast<float>(ConsumeIntegral<int32_t>()) / 4096;
    return byte < 200 ? byte / 16.0f : (199 - byte) / 8.0f;
  }

  AttrValue Attribute(const AttrValue& usual) {
    if (!ConsumeBool()) return usual;
    if (std::holds_alternative<int64_t>(usual)) return Integer();
    if (std::holds_alternative<float>(usual)) return Number();
    if (std::holds_alternative<bool>(usual)) return !std::get<bool>(usual);
    return OneOf<std::string>({"bilinear", "align", "average", "deformable", ""});
  }

  // Mostly small, since tensors have up to five axes.
  int64_t Size() {
    const uint8_t byte = ConsumeIntegral<uint8_t>();
    return byte < 176 ? 1 + byte % 4 : byte - 176;
  }

  // A short run of values, repeated.
  void Fill(const Tensor& tensor) {
    const size_t width = SizeOf(tensor.type), count = static_cast<size_t>(Elements(tensor.shape));
    const size_t period = ConsumeIntegralInRange<size_t>(1, 64);
    char* next = static_cast<char*>(tensor.data);
    for (size_t n = 0; n < count; ++n, next += width) {
      if (n < period) {
        Write(tensor.type, next);
      } else {
        std::memcpy(next, next - period * width, width);
      }
    }
  }

 private:
  void Write(DType type, char* target) {
    const auto put = [=](auto value) { std::memcpy(target, &value, sizeof value); };
    if (type == DType::kFloat32) return put(Number());
    if (type == DType::kFloat64) return put(double{Number()});
    if (type == DType::kInt32) return put(static_cast<int32_t>(Integer()));
    if (type == DType::kInt64) return put(Integer());
    put(ConsumeIntegral<uint16_t>());
  }
};

// Chance would seldom make all shapes agree. The op's own check takes unknown sizes, so they are
// chosen one by one: the fuzzer's wish if that passes, or else the first that does.
bool ChooseShapes(Choices& choices, const OpDef& op, const std::vector<AttrValue>& attrs,
                  std::vector<Shape>& inputs, std::vector<Shape>& outputs) {
  for (const TensorSpec& input : op.inputs) inputs.emplace_back(input.rank, -1);
  const auto passes = [&] { return op.Infer(attrs, inputs, &outputs).code == Code::kOk; };
  if (!passes()) return false;
  std::vector<int64_t> tries = {0, 72, 36, 18, 12, 9, 8, 6, 5, 4, 3, 2, 1};
  for (Shape& shape : inputs) {
    for (int64_t& size : shape) {
      size = choices.Size();
      for (size_t left = tries.size(); !passes(); size = tries[--left]) {
        if (left == 0) return false;
      }
      if (std::count(tries.begin(), tries.end(), size) == 0) tries.push_back(size);
    }
  }
  return true;
}

void Fuzz(Choices choices) {
  const OpDef& op = *choices.OneOf(Ops());
  const DType type = choices.OneOf(op.types);
  Call call;
  for (const AttrSpec& attr : op.attrs) call.attrs.push_back(choices.Attribute(attr.default_value));
  std::vector<Shape> inputs, outputs;
  if (!ChooseShapes(choices, op, call.attrs, inputs, outputs)) return;

  // One block each, so that AddressSanitizer guards both ends of every tensor.
  std::vector<std::unique_ptr<char[]>> blocks;
  const auto allocate = [&](size_t bytes) { return blocks.emplace_back(new char[bytes]).get(); };
  const auto make = [&](const auto& specs, const auto& shapes, std::vector<Tensor>& tensors) {
    for (size_t i = 0; i < specs.size(); ++i) {
      const double count = Elements(shapes[i]);
      if (count > kMostElements) return false;
      const DType own = specs[i].TypeFor(type);
      tensors.push_back({allocate(static_cast<size_t>(count) * SizeOf(own)), own, shapes[i]});
    }
    return true;
  };
  if (!make(op.inputs, inputs, call.inputs) || !make(op.outputs, outputs, call.outputs)) return;

  Context context = {choices.ConsumeBool() ? Backend::kEmulated : choices.OneOf(CpuBackends())};
  context.threads = choices.ConsumeIntegralInRange(1, 4);
  context.schedule = [](const std::function<void()>& task) { task(); };
  context.allocate = allocate;
  context.deterministic = choices.ConsumeBool();
  for (const Tensor& input : call.inputs) choices.Fill(input);
  if (op.Run(context, call).code == Code::kInternal) std::abort();
}

}  // namespace
}  // namespace detops

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  detops::Fuzz({data, size});
  return 0;
}
