// Turns an op's struct (op.h) into the OpDef that adapters see.
#pragma once

#include "cc/core/op.h"

namespace detops {

// The part that is the same for every op, and so is compiled only once. It reaches the fields of an
// op's structs through untyped references.
class UntypedOpDef : public OpDef {
 protected:
  using AttrRef = std::variant<int64_t*, float*, bool*, std::string*>;
  using AttrRefs = std::vector<AttrRef>;

  struct ViewRef {
    template <typename T, int kRank>
    ViewRef(View<T, kRank>* view)
        : type(DTypeOf<std::remove_const_t<T>>()),
          is_input(std::is_const_v<T>),
          rank(kRank),
          sizes(view->shape.sizes) {}

    DType type;
    bool is_input;
    int rank;
    int64_t* sizes;
  };
  using ViewRefs = std::vector<ViewRef>;

  UntypedOpDef(const char* op_name, bool takes_half, std::vector<PaddedAxis> axes);

  // `names` is a DETOPS_FIELDS list such as "this->features, grad".
  void DeclareAttrs(const char* names, const AttrRefs& defaults);
  // A tensor's role shows in how its type differs between Args<Half> and Args<double>.
  void DeclareTensors(const char* names, const ViewRefs& narrow, const ViewRefs& wide);

  static void SetAttrs(const AttrRefs& fields, const std::vector<AttrValue>& values);
  void SetInputShapes(const ViewRefs& views, const std::vector<Shape>& shapes) const;
  void GetOutputShapes(const ViewRefs& views, std::vector<Shape>* shapes) const;

  // Checks the types, and readies the outputs. Returns false if there is nothing to write.
  bool Prepare(const Context& context, const Call& call) const;
  static Backend BackendFor(const Context& context, DType type);

  // For a catch block: the status of the exception in hand.
  static Status CurrentFailure(const char* function);
};

template <typename Op>
class TypedOpDef final : public UntypedOpDef {
 public:
  TypedOpDef() : UntypedOpDef(Op::kName, Op::kTakesHalf, Op::PaddedAxes()) {
    Op defaults;
    Args<Half> narrow;
    Args<double> wide;
    DeclareAttrs(Op::kFieldNames, RefsTo<AttrRefs>(defaults));
    DeclareTensors(narrow.kFieldNames, RefsTo<ViewRefs>(narrow), RefsTo<ViewRefs>(wide));
  }

  Status Infer(const std::vector<AttrValue>& values, const std::vector<Shape>& input_shapes,
               std::vector<Shape>* output_shapes) const override {
    Op op;
    try {
      SetAttrs(RefsTo<AttrRefs>(op), values);
      Args<float> args{};
      const auto views = RefsTo<ViewRefs>(args);
      SetInputShapes(views, input_shapes);
      op.Infer(args);
      GetOutputShapes(views, output_shapes);
      return {};
    } catch (const std::exception&) {
      return CurrentFailure(op.Function());
    }
  }

  Status Run(const Context& context, const Call& call) const override {
    Op op;
    try {
      SetAttrs(RefsTo<AttrRefs>(op), call.attrs);
      const DType type = call.inputs[TypedInput()].type;
      if (Prepare(context, call)) KernelFor(BackendFor(context, type))(context, op, type, call);
      return {};
    } catch (const std::exception&) {
      return CurrentFailure(op.Function());
    }
  }

 private:
  template <typename T>
  using Args = typename Op::template Args<T>;

  template <typename Refs, typename Struct>
  static Refs RefsTo(Struct& fields) {
    return fields.WithFields([](auto&... field) { return Refs{&field...}; });
  }

  static auto KernelFor(Backend backend) {
    switch (backend) {
#define DETOPS_CASE(backend) \
  case Backend::backend:     \
    return &Kernel<Op, Backend::backend>;
#ifdef DETOPS_HAS_SSE2
      DETOPS_CASE(kSse2)
#endif
#ifdef DETOPS_HAS_AVX2
      DETOPS_CASE(kAvx2)
#endif
#ifdef DETOPS_HAS_AVX512
      DETOPS_CASE(kAvx512)
#endif
#ifdef DETOPS_HAS_NEON
      DETOPS_CASE(kNeon)
#endif
#ifdef DETOPS_HAS_CUDA
      DETOPS_CASE(kCuda)
#endif
#ifdef DETOPS_HAS_EMULATED
      DETOPS_CASE(kEmulated)
#endif
#undef DETOPS_CASE
      default:
        Refuse("this build has no ", NameOf(backend), " kernels.");
    }
  }
};

}  // namespace detops
