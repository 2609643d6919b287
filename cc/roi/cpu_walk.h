// Hands the bins of one map to workers: by clusters where patches pay, and else along a tour.
#pragma once

#include "cc/roi/cpu_patch.h"
#include "cc/roi/cpu_tour.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename S>
class Walk {
 public:
  // `reads` is about how many cells the bins read in all.
  Walk(const Grids<S>& grids, int64_t depth, double reads) : bins_(grids.bins()) {
    if (IsWide(depth) && IsCrowded(reads, grids.height * grids.width)) {
      clusters_.emplace(grids);
    } else {
      tour_.emplace(grids, depth);
    }
  }

  bool uses_patches() const { return clusters_.has_value(); }

  // make() returns a worker. Each bin goes to its FromPatch(cluster) or its FromMap(first visit,
  // end); to which of them does not depend on the threads.
  template <typename Make>
  void Run(const Cpu& cpu, int64_t cost_per_bin, Make make) const {
    if (tour_) {
      return cpu.ForRanges(bins_, cost_per_bin, [&](int64_t begin, int64_t end) {
        make().FromMap(&(*tour_)[begin], &(*tour_)[end]);
      });
    }
    // One worker for each thread, so that its buffers stay in that core's cache.
    const Cpu team = cpu.For(static_cast<double>(cost_per_bin) * static_cast<double>(bins_));
    std::atomic<int64_t> next = 0;
    team.ForEach(Min<int64_t>(team.threads(), clusters_->size()), [&](int64_t) {
      auto worker = make();
      const Buffer<Visit<S>> visits(Clusters<S>::kMostBins);
      for (int64_t n; (n = next++) < clusters_->size();) {
        const Cluster<S> cluster = clusters_->At(n, visits.data());
        if (SuitsPatch(cluster)) {
          worker.FromPatch(cluster);
        } else {
          worker.FromMap(cluster.first, cluster.last);
        }
      }
    });
  }

 private:
  int64_t bins_;
  std::optional<Clusters<S>> clusters_;
  std::optional<Tour<S>> tour_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
