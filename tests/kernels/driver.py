"""The public signatures over the raw ops, in NumPy, so that the shared cases need no TensorFlow."""

import math

import numpy as np
import pytest

import detops_kernels
from tests.cases.calls import LEVELS
from tests.references import Targets
from tests.references.lattice import POWERS, crf_positions
from tests.references.sizes import pair

BACKENDS = detops_kernels.backends()
GPU_BACKENDS = [backend for backend in BACKENDS if backend in ("emulated", "cuda")]
CPU_BACKENDS = [backend for backend in BACKENDS if backend not in GPU_BACKENDS]


needs_emulated = pytest.mark.skipif(
    "emulated" not in BACKENDS, reason="needs a build with DETOPS_EMULATED=ON"
)


def on_backends(backends=BACKENDS):
    """Parametrises a test over `kernels`, with the backend's name as the id."""
    return pytest.mark.parametrize("kernels", [Kernels(name) for name in backends], ids=backends)


class Kernels:
    """An implementation on one backend. `options` are those of `detops_kernels.run`."""

    def __init__(self, backend, **options):
        self.backend, self.options = backend, {"threads": 3} | options

    def run(self, op, **arguments):
        return detops_kernels.run(op, backend=self.backend, **self.options, **arguments)

    def forward(self, call):
        return FUNCTIONS[call.op](self.run, None, **call.arguments)

    def gradients(self, call, upstream):
        return FUNCTIONS[call.op](self.run, upstream, **call.arguments)


# Each function below returns the op's result or, given `upstream`, its gradients.


def _real(array):
    """The type of the coordinates and sums that go with `array`."""
    return np.float64 if array.dtype == np.float64 else np.float32


def _or_absent(array, rank, dtype):
    return np.zeros((0,) * rank, dtype) if array is None else array.astype(dtype)


def _named_pair(template, names, size):
    return {template.format(name): value for name, value in zip(names, pair(size), strict=True)}


def _pool(run, upstream, op, features, rois, output_size, **arguments):
    arguments |= {"features": features, "rois": rois[None]}
    arguments |= _named_pair("{}", ("rows", "cols"), output_size)
    if upstream is None:
        return run(op, **arguments)[0]
    if "offsets" in arguments and arguments["offsets"].shape[-1]:
        to_features, to_offsets = run(f"{op}JointGrad", grad=upstream[None], **arguments)
        return {"features": to_features, "offsets": to_offsets[0]}
    return {"features": run(f"{op}Grad", grad=upstream[None], **arguments)}


def _sample(run, upstream, features, offsets=None, groups=1, **arguments):
    offsets = _or_absent(offsets, 4, _real(features))[None]
    arguments |= _named_pair("group_{}", ("rows", "cols"), groups)
    return _pool(run, upstream, "RoiSample", features, offsets=offsets, **arguments)


def roi_pool(run, upstream, method="max", **arguments):
    if method == "max":
        return _pool(run, upstream, "RoiMaxPool", **arguments)
    return _sample(run, upstream, method=method, **arguments)


def roi_align(run, upstream, aligned=True, position_sensitive=False, **arguments):
    groups = arguments["output_size"] if position_sensitive else 1
    return _sample(run, upstream, method="align", aligned=aligned, groups=groups, **arguments)


def psroi_pool(run, upstream, group_size=None, method="average", **arguments):
    groups = group_size or arguments["output_size"]
    return _sample(run, upstream, method=method, groups=groups, **arguments)


def deformable_psroi_pool(run, upstream, **arguments):
    defaults = {"sampling_ratio": 4, "offset_scale": 0.1}
    return psroi_pool(run, upstream, method="deformable", **defaults | arguments)


def multilevel_roi_align(
    run, upstream, rois, output_size, spatial_scales, canonical_scale=1 / 16, **arguments
):
    used = LEVELS[: len(spatial_scales)]
    arguments = {
        **dict.fromkeys(LEVELS, _or_absent(None, 4, arguments["level0"].dtype)),
        **arguments,
        **_named_pair("{}", ("rows", "cols"), output_size),
        "rois": rois[None],
        "spatial_scale": spatial_scales[0],
        "levels": len(used),
        "canonical_level": round(math.log2(spatial_scales[0] / canonical_scale)),
    }
    if upstream is None:
        return run("MultilevelRoiAlign", **arguments)[0]
    gradients = run("MultilevelRoiAlignGrad", grad=upstream[None], **arguments)
    return dict(zip(used, gradients, strict=False))


def rotated_roi_align(run, upstream, **arguments):
    return _pool(run, upstream, "RotatedRoiAlign", **arguments)


def deformable_attention(
    run, upstream, values, level_shapes, locations, weights, points_per_level=None
):
    def joined(array):
        """With one axis for the points of all levels."""
        array = array.astype(_real(values))
        if points_per_level is not None:
            return array
        return array.reshape(*array.shape[:3], math.prod(array.shape[3:5]), *array.shape[5:])

    cells = np.prod(level_shapes, axis=1)
    levels = np.column_stack([np.cumsum(cells) - cells, level_shapes]).astype(np.int64)
    arguments = {
        "values": values,
        "levels": np.repeat(levels, points_per_level or locations.shape[4], axis=0),
        "locations": joined(locations),
        "weights": joined(weights),
    }
    if upstream is None:
        attended = run("DeformableAttention", **arguments)
        return attended.reshape(*attended.shape[:2], math.prod(attended.shape[2:]))
    grad = upstream.reshape(*upstream.shape[:2], *values.shape[2:])
    to_values, to_locations, to_weights = run("DeformableAttentionGrad", grad=grad, **arguments)
    return {
        "values": to_values,
        "locations": to_locations.reshape(locations.shape),
        "weights": to_weights.reshape(weights.shape),
    }


def deform_conv2d(
    run, upstream, features, offsets, kernel, mask=None, strides=1, padding="valid", dilation_rate=1
):
    padding = {"valid": 0, "same": -1}.get(padding, padding)
    arguments = {
        "features": features,
        "offsets": offsets.astype(_real(features)),
        "mask": _or_absent(mask, 4, _real(features)),
        "pixels": np.arange(math.prod(offsets.shape[:3]), dtype=np.int64),
        **_named_pair("kernel_{}", ("rows", "cols"), kernel.shape[:2]),
        **_named_pair("stride_{}", "yx", strides),
        **_named_pair("dilation_{}", "yx", dilation_rate),
        **_named_pair("padding_{}", "yx", padding),
    }
    columns = run("DeformSample", **arguments)
    (pixels, taps, depth), (*_, group_depth, filters) = columns.shape, kernel.shape
    groups = depth // group_depth
    grouped = columns.astype(np.float64).reshape(pixels, taps, groups, group_depth)
    weights = kernel.astype(np.float64).reshape(taps, group_depth, groups, filters // groups)
    if upstream is None:
        output = np.einsum("ptgc,tcgf->pgf", grouped, weights)
        return output.reshape(*offsets.shape[:3], filters).astype(features.dtype)

    upstream = upstream.astype(np.float64).reshape(pixels, groups, filters // groups)
    to_columns = np.einsum("pgf,tcgf->ptgc", upstream, weights)
    arguments["grad"] = to_columns.reshape(columns.shape).astype(features.dtype)
    to_offsets, to_mask = run("DeformSampleOffsetsGrad", **arguments)
    return {
        "features": run("DeformSampleGrad", **arguments),
        "offsets": to_offsets.reshape(offsets.shape),
        "kernel": np.einsum("ptgc,pgf->tcgf", grouped, upstream).reshape(kernel.shape),
        **({} if mask is None else {"mask": to_mask.reshape(mask.shape)}),
    }


def multibox_target(
    run, _, anchors, boxes, logits=None, negative_mining_ratio=None, variances=None, **arguments
):
    logits = np.zeros((0, 0, 0), np.float32) if logits is None else logits
    if variances:
        arguments |= _named_pair("variance_{}", ("x", "y", "width", "height"), variances)
    targets = run(
        "MultiBoxTarget",
        anchors=(anchors[None] if anchors.ndim == 2 else anchors).astype(_real(logits)),
        boxes=boxes.astype(_real(logits)),
        logits=logits,
        negative_mining_ratio=negative_mining_ratio or 0.0,
        **{"padded_anchors": True} | arguments,
    )
    return Targets(*targets)


def target_assign(run, _, encoded_boxes, labels, matches, negatives=None, **attributes):
    def splits(padded):
        return np.arange(len(padded) + 1, dtype=np.int64) * padded.shape[1]

    negatives = matches[:, :0] if negatives is None else negatives
    targets = run(
        "TargetAssign",
        encoded_boxes=encoded_boxes.reshape(labels.size, *encoded_boxes.shape[2:]),
        labels=labels.ravel(),
        box_splits=splits(labels),
        matches=matches,
        negatives=negatives.ravel(),
        negative_splits=splits(negatives),
        **attributes,
    )
    return Targets(*targets, matches)


def linear_assignment(run, _, costs, counts=None):
    counts = np.full(len(costs), costs.shape[-1], np.int32) if counts is None else counts
    return run("LinearAssignment", costs=costs.astype(_real(costs)), counts=counts)


def _suppress(run, op, scores, labels=None, **arguments):
    labels = _or_absent(labels, 2, np.int32)
    return run(op, scores=scores.astype(_real(scores)), labels=labels, **arguments)


def nms(run, _, **arguments):
    return _suppress(run, "Nms", **arguments)


def rotated_nms(run, _, **arguments):
    return _suppress(run, "RotatedNms", **arguments)


def soft_nms(run, _, score_threshold=0.001, **arguments):
    return _suppress(run, "SoftNms", score_threshold=score_threshold, **arguments)


def rotated_box_iou(run, _, **arguments):
    return run("RotatedBoxIou", **arguments)


def _points(array):
    return array.reshape(len(array), math.prod(array.shape[1:-1]), array.shape[-1])


class _Lattice:
    """A built lattice, whose splat and slice weights carry the normalisation."""

    def __init__(self, run, positions, normalize):
        self.run, self.positions, self.powers = run, positions, POWERS[normalize]
        self.weights, *tables = run("LatticeBuild", positions=positions)
        self.tables = dict(zip(("vertices", "neighbours", "counts"), tables, strict=True))
        self.ones = np.ones((*positions.shape[:2], 1), positions.dtype)
        self.norm = self.filter(self.ones, self.weights, self.weights) + 1e-20
        self.splat, self.slice = (self.weights / self.norm**power for power in self.powers)

    def filter(self, values, splat, slice, reverse=False):
        weights = {"splat_weights": splat, "slice_weights": slice}
        return self.run("LatticeFilter", values=values, reverse=reverse, **weights, **self.tables)

    def _weight_gradients(self, values, upstream, splat, slice):
        op, tables = "LatticeFilterWeightsGrad", self.tables
        return (
            self.run(op, values=upstream, grad=values, splat_weights=slice, reverse=True, **tables),
            self.run(op, values=values, grad=upstream, splat_weights=splat, **tables),
        )

    def position_gradient(self, values, upstream):
        scaled = self._weight_gradients(values, upstream, self.splat, self.slice)
        direct = [grad / self.norm**power for grad, power in zip(scaled, self.powers, strict=True)]
        shrinkage = self.powers[0] * direct[0] + self.powers[1] * direct[1]
        to_norm = -(shrinkage * self.weights).sum(-1, keepdims=True) / self.norm
        by_norm = self._weight_gradients(self.ones, to_norm, self.weights, self.weights)
        return self.run("LatticeBuildGrad", positions=self.positions, grad=sum([*direct, *by_norm]))


def permutohedral_filter(run, upstream, values, positions, normalize=None):
    lattice = _Lattice(run, _points(positions).astype(_real(values)), normalize)
    if upstream is None:
        return lattice.filter(_points(values), lattice.splat, lattice.slice).reshape(values.shape)
    to_values = lattice.filter(_points(upstream), lattice.slice, lattice.splat, reverse=True)
    to_positions = lattice.position_gradient(_points(values), _points(upstream))
    return {
        "values": to_values.reshape(values.shape),
        "positions": to_positions.reshape(positions.shape),
    }


def dense_crf(run, _, logits, image, kernels, iterations):
    real, labels = _real(logits), logits.shape[-1]
    image = _or_absent(image, 4, real)

    def stds(kernel):
        colours = np.broadcast_to(kernel.color_std or 1, image.shape[-1])
        return [*np.broadcast_to(kernel.spatial_std, 2), *colours]

    gains = [np.asarray(kernel.weight) for kernel in kernels]
    if any(gain.ndim == 2 for gain in gains):
        gains = [gain if gain.ndim == 2 else gain * np.eye(labels) for gain in gains]
    else:
        gains = [gain * np.ones((1, labels)) for gain in gains]
    words = [
        f"{'bilateral' if k.color_std else 'spatial'} {k.normalize or 'none'}" for k in kernels
    ]
    return run(
        "DenseCrf",
        logits=logits.astype(real),
        image=image,
        stds=real([stds(kernel) for kernel in kernels]),
        gains=real(gains),
        kernels=",".join(words),
        iterations=iterations,
    ).astype(logits.dtype)


def dense_crf_in_steps(run, _, logits, image, kernels, iterations):
    """With an op for each step, as for volumes and for gradients."""
    unary = refined = _points(logits)
    lattices = [
        _Lattice(run, _points(crf_positions(k, logits, image)), k.normalize) for k in kernels
    ]
    for _ in range(iterations):
        previous, refined = refined, unary
        for kernel, lattice in zip(kernels, lattices, strict=True):
            weight = np.asarray(kernel.weight, _real(logits))
            mixes_labels = weight.ndim == 2
            updated = run(
                "MeanFieldUpdate",
                logits=previous,
                base=np.zeros_like(refined) if mixes_labels else refined,
                gains=np.full(unary.shape[-1], 1 if mixes_labels else weight, weight.dtype),
                splat_weights=lattice.splat,
                slice_weights=lattice.slice,
                **lattice.tables,
            )
            refined = (
                (refined + updated @ weight.T).astype(unary.dtype) if mixes_labels else updated
            )
    return refined.reshape(logits.shape)


FUNCTIONS = {
    function.__name__: function
    for function in (
        roi_pool,
        roi_align,
        psroi_pool,
        deformable_psroi_pool,
        multilevel_roi_align,
        rotated_roi_align,
        deformable_attention,
        deform_conv2d,
        multibox_target,
        target_assign,
        linear_assignment,
        nms,
        rotated_nms,
        soft_nms,
        rotated_box_iou,
        permutohedral_filter,
        dense_crf,
    )
}
