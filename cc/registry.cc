// The list of all ops.
#include "cc/core/typed_op_def.h"
#include "cc/ops/check_row_lengths/op.h"
#include "cc/ops/deform_conv/op.h"
#include "cc/ops/deformable_attention/op.h"
#include "cc/ops/lattice/op.h"
#include "cc/ops/linear_assignment/op.h"
#include "cc/ops/multibox_target/op.h"
#include "cc/ops/nms/op.h"
#include "cc/ops/roi_align/op.h"
#include "cc/ops/roi_max_pool/op.h"
#include "cc/ops/rotated_box_iou/op.h"
#include "cc/ops/rotated_roi_align/op.h"
#include "cc/ops/swap_axes/op.h"
#include "cc/ops/target_assign/op.h"

namespace detops {

// Never destroyed: TensorFlow's threads may still run kernels while the process exits.
template <typename... Op>
static const std::vector<const OpDef*>& Define() {
  return *new std::vector<const OpDef*>{new TypedOpDef<Op>...};
}

const std::vector<const OpDef*>& Ops() {
  static const auto& ops = Define<RoiMaxPool, RoiMaxPoolGrad, RoiMaxPoolSelect,             //
                                  RoiSample, RoiSampleGrad, RoiSampleOffsetsGrad,           //
                                  RoiSampleJointGrad,                                       //
                                  DeformSample, DeformSampleGrad, DeformSampleOffsetsGrad,  //
                                  MultilevelRoiAlign, MultilevelRoiAlignGrad,               //
                                  RotatedRoiAlign, RotatedRoiAlignGrad, RotatedBoxIou,      //
                                  DeformableAttention, DeformableAttentionGrad,             //
                                  MultiBoxTarget, TargetAssign, LinearAssignment,           //
                                  Nms, RotatedNms, SoftNms,                                 //
                                  LatticeBuild, LatticeBuildGrad, LatticeFilter,            //
                                  LatticeFilterWeightsGrad, MeanFieldUpdate, DenseCrf,      //
                                  SwapAxes, CheckRowLengths>();
  return ops;
}

}  // namespace detops
