# The CPU ops as a library for TensorFlow Serving to link. The Dockerfile beside this file puts it
# in the server's source tree, next to copies of cc/ and tf_ops/.
#
# It compiles what cc/CMakeLists.txt does, and tests/serving/test_recipe.py checks that.

# A fused multiply-add would move bin edges. Kernels report bad input with exceptions.
COPTS = [
    "-O3",
    "-fexceptions",
    "-ffp-contract=off",
]

BACKENDS = {
    "@platforms//cpu:aarch64": ["neon"],
    "@platforms//cpu:x86_64": [
        "avx2",
        "avx512",
        "sse2",
    ],
}

cc_library(
    name = "headers",
    hdrs = glob(["cc/**/*.h"]),
    includes = ["."],
)

# No -m flags: each file switches its instruction set on itself, and one is chosen at run time.
[
    cc_library(
        name = isa,
        srcs = glob(["cc/ops/*/*cpu.cc"]),
        copts = COPTS,
        linkstatic = True,
        local_defines = ["DETOPS_" + isa.upper()] + (["DETOPS_WITHOUT_FLOAT64"] if "avx" in isa else []),
        deps = [":headers"],
        alwayslink = True,
    )
    for isa in [
        "sse2",
        "avx2",
        "avx512",
        "neon",
    ]
]

cc_library(
    name = "kernels",
    srcs = glob([
        "cc/registry.cc",
        "cc/core/*.cc",
        "cc/ops/*/op.cc",
    ]),
    copts = COPTS,
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    linkstatic = True,
    local_defines = select({
        cpu: ["DETOPS_HAS_" + name.upper() for name in names]
        for cpu, names in BACKENDS.items()
    }),
    deps = [":headers"] + select({
        cpu: [":" + name for name in names]
        for cpu, names in BACKENDS.items()
    }),
    alwayslink = True,
)

# Nothing refers to the ops, which register themselves, so they must be linked regardless.
cc_library(
    name = "ops",
    srcs = ["tf_ops/ops.cc"] + glob(["tf_ops/*.h"]),
    copts = COPTS,
    linkstatic = True,
    visibility = ["//visibility:public"],
    deps = [
        ":kernels",
        "@com_google_absl//absl/status",
        "@org_tensorflow//tensorflow/core:framework",
        # For the headers of streams, whose own target has moved between releases.
        "@org_tensorflow//tensorflow/core:tensorflow",
    ],
    alwayslink = True,
)
