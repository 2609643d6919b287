// What runs the custom calls that xla_lowering.cc emits. The handlers use only XLA's header-only
// FFI, so they also build against JAX's headers, for the tests.
//
// A call's attributes are the op's own, its name as `op`, and `deterministic`.
#pragma once

#include "cc/core/op_def.h"
#include "xla/ffi/api/c_api.h"

extern "C" {
DETOPS_API XLA_FFI_Error* DetopsCpuHandler(XLA_FFI_CallFrame* frame);
DETOPS_API XLA_FFI_Error* DetopsGpuHandler(XLA_FFI_CallFrame* frame);
}
