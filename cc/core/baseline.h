// What every kernel file includes before its instruction set is switched on (backend.h). CMake
// precompiles it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <numeric>
#include <optional>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

#if defined(DETOPS_NEON)
#include <arm_neon.h>
#elif defined(DETOPS_SSE2) || defined(DETOPS_AVX2) || defined(DETOPS_AVX512)
#include <immintrin.h>
#endif

#include "cc/core/fast_paths.h"
#include "cc/core/memory.h"
#include "cc/core/op.h"
#include "cc/core/threads.h"
