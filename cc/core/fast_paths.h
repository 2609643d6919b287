// Records which optimisations the CPU kernels have used. An optimisation does not change a result,
// so without this a test could not tell that it had reached one.
#pragma once

#include <atomic>
#include <cstdint>

namespace detops {

enum class FastPath {
  kSortedBins,
  kPackedTile,
  kSharedCells,
  kVectorTaps,
  kStreamingStores,
  kSkippedAnchors,
  kMatchingChain,
  kEstimatedNegatives,
  kSkippedAreas,
  kBoxTree,
  kPackedKeys,
  kPackedHead,
};

constexpr const char* kFastPathNames[] = {
    "sorted_bins",      "packed_tile",     "shared_cells",   "vector_taps",
    "streaming_stores", "skipped_anchors", "matching_chain", "estimated_negatives",
    "skipped_areas",    "box_tree",        "packed_keys",    "packed_head"};

// A bit for each FastPath.
inline std::atomic<uint32_t> used_fast_paths = 0;

inline void RecordUse(FastPath path) {
  const uint32_t bit = 1u << static_cast<int>(path);
  // Threads that only read the word do not take its cache line from each other.
  if ((used_fast_paths.load(std::memory_order_relaxed) & bit) == 0) used_fast_paths |= bit;
}

}  // namespace detops
