// Splatting one image's points onto its lattices, on the CPU.
//
// The points are cut into runs. A task sums a run into tables of its own, which are then added up.
// Vertices are numbered as the points reach them, so a run of a photograph touches a narrow range.
// The runs depend on the lattices alone and not on the number of threads, and so do the sums' bits.
#pragma once

#include "cc/ops/lattice/cpu_table.h"

namespace detops {
inline namespace DETOPS_BACKEND {

template <typename R>
class Splatter {
 public:
  struct Target {
    VertexTable<R>* table;
    const R* weights;
  };

  // The tables must be for the same points and channels. This checks the points' vertices.
  Splatter(const Cpu& cpu, std::vector<Target> targets)
      : cpu_(cpu), targets_(std::move(targets)), vectors_(targets_[0].table->vectors()) {
    PlanRuns();
    for (Run& run : runs_) {
      for (Range vertices : run.vertices) run.sums.emplace_back(vertices.size() * vectors_);
    }
  }

  // read(points, block) gives the values of a block of points. It may slice the tables, which are
  // overwritten only after its last call.
  void Splat(const std::function<void(Range, Vec<R>*)>& read) const {
    cpu_.ForEach(static_cast<int64_t>(runs_.size()), [&](int64_t index) {
      const Run& run = runs_[index];
      for (size_t t = 0; t < targets_.size(); ++t) {
        std::fill_n(run.sums[t].data(), run.vertices[t].size() * vectors_, Vec<R>{});
      }
      const Buffer<Vec<R>> block = NewPointBlock<R>(vectors_);
      for (int64_t first = run.points.begin; first < run.points.end; first += kBlockPoints) {
        const Range points = {first, Min(first + kBlockPoints, run.points.end)};
        read(points, block.data());
        for (size_t t = 0; t < targets_.size(); ++t) AddBlock(run, t, points, block.data());
      }
    });
    for (size_t t = 0; t < targets_.size(); ++t) AddUpRuns(t);
  }

 private:
  static constexpr int64_t kMaxRuns = 16;

  struct Run {
    Range points;
    // For each target, the vertices that the points touch, and their sums.
    std::vector<Range> vertices;
    std::vector<Buffer<Vec<R>>> sums;
  };

  void PlanRuns() {
    const Range all = targets_[0].table->points();
    int64_t count = 1;
    while (count < kMaxRuns && all.size() >= kLeastPointsPerTask * count) count *= 2;
    runs_.resize(count);
    cpu_.ForEach(count, [&](int64_t n) {
      Run& run = runs_[n];
      run.points = {all.begin + all.size() * n / count, all.begin + all.size() * (n + 1) / count};
      for (const Target& target : targets_) {
        run.vertices.push_back(target.table->VerticesOf(run.points));
      }
    });
    while (runs_.size() > 1 && RunsOverlapMuch()) MergeRunsInPairs();
  }

  // A vertex that lies in several runs is added up once for each. That is too much if it comes to
  // more than a sixteenth of the splat's own additions.
  bool RunsOverlapMuch() const {
    int64_t excess = 0;
    for (const Target& target : targets_) {
      const VertexTable<R>& table = *target.table;
      excess -= table.count() + table.points().size() * table.corners() / 16;
    }
    for (const Run& run : runs_) {
      for (Range vertices : run.vertices) excess += vertices.size();
    }
    return excess > 0;
  }

  void MergeRunsInPairs() {
    const auto join = [](Range a, Range b) {
      return Range{Min(a.begin, b.begin), Max(a.end, b.end)};
    };
    for (size_t n = 0; n < runs_.size() / 2; ++n) {
      const Run &a = runs_[2 * n], &b = runs_[2 * n + 1];
      runs_[n].points = join(a.points, b.points);
      for (size_t t = 0; t < targets_.size(); ++t) {
        runs_[n].vertices[t] = join(a.vertices[t], b.vertices[t]);
      }
    }
    runs_.resize(runs_.size() / 2);
  }

  void AddBlock(const Run& run, size_t t, Range points, const Vec<R>* rows) const {
    const int64_t corners = targets_[t].table->corners();
    int64_t corner = 0;
    for (; corner + 3 <= corners; corner += 3) AddToCorners<3>(run, t, points, rows, corner);
    for (; corner < corners; ++corner) AddToCorners<1>(run, t, points, rows, corner);
  }

  // Consecutive points often share vertices, so a CPU makes each load from the sums wait for the
  // stores before it. A point's corners all differ, and so several can be loaded before any store.
  template <int kCorners>
  void AddToCorners(const Run& run, size_t t, Range points, const Vec<R>* rows,
                    int64_t corner) const {
    const VertexTable<R>& table = *targets_[t].table;
    // Three vectors of three corners, and the three of the values, fit in AVX2's registers.
    ForEachChannelBlock<R, 3>({0, vectors_ * kLanes<R>}, [&](auto block) {
      constexpr int kVectors = block.kVectors;
      const int64_t vectors = vectors_, corners = table.corners(), first = block.first / kLanes<R>;
      const int64_t first_vertex = run.vertices[t].begin;
      const int32_t* vertices = table.vertices() + corner;
      const R* weights = targets_[t].weights + corner;
      Vec<R>* sums = run.sums[t].data() + first;
      const Vec<R>* values = rows + first;
      for (int64_t n = points.begin * corners; n < points.end * corners;
           n += corners, values += vectors) {
        Vec<R>* places[kCorners];
        VecArray<R, kCorners * kVectors> added;
        for (int c = 0; c < kCorners; ++c) {
          places[c] = sums + (vertices[n + c] - first_vertex) * vectors;
          const Vec<R> weight = Broadcast(weights[n + c]);
          for (int v = 0; v < kVectors; ++v)
            added[c * kVectors + v] = MulAdd(weight, values[v], places[c][v]);
        }
        for (int c = 0; c < kCorners; ++c) {
          for (int v = 0; v < kVectors; ++v) places[c][v] = added[c * kVectors + v];
        }
      }
    });
  }

  void AddUpRuns(size_t t) const {
    VertexTable<R>& table = *targets_[t].table;
    table.ForVertices([&](int64_t begin, int64_t end) {
      Vec<R>* rows = table.Row(0);
      std::fill(rows + begin * vectors_, rows + end * vectors_, Vec<R>{});
      for (const Run& run : runs_) {
        const Range own = run.vertices[t];
        const Vec<R>* terms = run.sums[t].data();
        const int64_t shift = own.begin * vectors_, stop = Min(end, own.end) * vectors_;
        for (int64_t v = Max(begin, own.begin) * vectors_; v < stop; ++v) {
          rows[v] += terms[v - shift];
        }
      }
    });
  }

  const Cpu& cpu_;
  const std::vector<Target> targets_;
  const int64_t vectors_;
  std::vector<Run> runs_;
};

}  // namespace DETOPS_BACKEND
}  // namespace detops
