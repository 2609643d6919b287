// The kernels of LatticeBuild, which DenseCrf calls too. They are in build_cpu.cc and build_gpu.cu.
#pragma once

#include "cc/ops/lattice/simplex.h"

namespace detops {
inline namespace DETOPS_BACKEND {

class Gpu;

template <typename R>
void BuildLattice(const Cpu& cpu, const LatticeBuild::Args<R>& args);
template <typename R>
void BuildLattice(const Gpu& gpu, const LatticeBuild::Args<R>& args);

}  // namespace DETOPS_BACKEND
}  // namespace detops
