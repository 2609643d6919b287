"""Translates recorded vectors to the public signatures, and checks an implementation on them."""

import numpy as np

from tests.cases.calls import Call, assert_results_close
from tests.references import CRFKernel, softmax

NORMALIZATIONS = {
    "NO_NORMALIZATION": None,
    "NORMALIZE_AFTER": "after",
    "NORMALIZE_BEFORE": "before",
    "NORMALIZE_SYMMETRIC": "symmetric",
}


def _channels_last(array):
    return None if array is None else np.ascontiguousarray(np.moveaxis(array, 1, -1))


def _points_last(array):
    """One image's `[C, N]` as `[1, N, C]`."""
    return _channels_last(array[None])


def _padded(rows, starts, fill):
    """Rows stacked image after image, as `[B, most rows, ...]`."""
    counts = np.diff(starts)
    dense = np.full((len(counts), counts.max(), *rows.shape[1:]), fill, rows.dtype)
    dense[np.arange(counts.max()) < counts[:, None]] = rows
    return dense


def _pooling(vector, op, size, **options):
    call = Call(
        op,
        features=_channels_last(vector.inputs["data"]),
        rois=vector.inputs["rois"],
        output_size=size if isinstance(size, int) else tuple(size),
        spatial_scale=vector.params["spatial_scale"],
        **options,
    )
    names = {"data": "features", "trans": "offsets"}
    gradients = {names[name]: _channels_last(array) for name, array in vector.gradients.items()}
    return (
        call,
        _channels_last(vector.outputs["output"]),
        _channels_last(vector.upstream),
        gradients,
    )


def _roi_pool(vector):
    size = vector.params.get("pooled_size") or vector.params["output_size"]
    call, *wanted = _pooling(vector, "roi_pool", size, method=vector.params.get("method", "max"))
    # MXNet takes any image that is out of range as padding; we take only -1.
    image = call["rois"][:, 0]
    return call.with_entry("rois", ((image < 0) | (image >= len(call["features"])), 0), -1), *wanted


def _roi_align(vector):
    params = vector.params
    return _pooling(
        vector,
        "roi_align",
        params["pooled_size"],
        sampling_ratio=max(params["sample_ratio"], 0),
        aligned=params["aligned"],
        position_sensitive=params["position_sensitive"],
    )


def _psroi_pool(vector):
    params = vector.params
    return _pooling(vector, "psroi_pool", params["pooled_size"], group_size=params["group_size"])


def _deformable_psroi_pool(vector):
    params = vector.params
    return _pooling(
        vector,
        "deformable_psroi_pool",
        params["pooled_size"],
        offsets=_channels_last(vector.inputs.get("trans")),
        group_size=params["group_size"],
        sampling_ratio=params["sample_per_part"],
        offset_scale=params["trans_std"],
    )


def _deform_conv2d(vector):
    """From MXNet's names or torchvision's. Our function has no bias, so it is taken off."""
    names = {"data": "features", "input": "features", "offset": "offsets", "mask": "mask"}

    def translated(arrays):
        ours = {names[name]: _channels_last(arrays[name]) for name in names if name in arrays}
        return ours | {"kernel": arrays["weight"].transpose(2, 3, 1, 0).copy()} if arrays else {}

    params = vector.params
    call = Call(
        "deform_conv2d",
        **translated(vector.inputs),
        strides=tuple(params["stride"]),
        padding=tuple(params.get("pad") or params["padding"]),
        dilation_rate=tuple(params.get("dilate") or params["dilation"]),
    )
    output = _channels_last(vector.outputs["output"]) - vector.inputs.get("bias", 0)
    return call, output, _channels_last(vector.upstream), translated(vector.gradients)


def _multibox_target(vector):
    params, truths = dict(vector.params), vector.inputs["label"]
    params["ignore_label"] = int(params["ignore_label"])
    if params["negative_mining_ratio"] <= 0:
        params["negative_mining_ratio"] = None
    call = Call(
        "multibox_target",
        anchors=vector.inputs["anchor"][0],
        boxes=truths[..., 1:5].copy(),
        labels=truths[..., 0].astype(np.int32),
        logits=_channels_last(vector.inputs["cls_pred"]),
        **params,
    )
    labels = vector.outputs["cls_target"].astype(int)
    want = {
        "boxes": vector.outputs["loc_target"].reshape(*labels.shape, 4),
        "box_weights": vector.outputs["loc_mask"][:, ::4].astype(int),
        "labels": labels,
        "label_weights": (labels != params["ignore_label"]).astype(int),
    }
    return call, want, None, {}


def _target_assign(vector):
    """Paddle's op gathers one array; it is our labels if it has one column, else our boxes."""
    inputs, matches = vector.inputs, vector.inputs["MatchIndices"]
    rows, starts = inputs["X"], inputs["X_lod"]
    gathered, weights = vector.outputs["Out"], vector.outputs["OutWeight"]
    anchors, columns = matches.shape[1], rows.shape[2]
    boxes, labels = np.zeros((len(rows), anchors, 4), np.float32), np.zeros(len(rows), np.int32)
    if columns == 1:
        # The recorded values may be any numbers, so their ranks stand in as the labels.
        values, ranks = np.unique(
            [*rows.flat, vector.params["mismatch_value"]], return_inverse=True
        )
        labels[:], options = ranks[:-1], {"background_label": int(ranks[-1])}
        want = {"labels": values.searchsorted(gathered[..., 0]), "label_weights": weights[..., 0]}
    else:
        boxes[..., :columns], options = rows[:, np.arange(anchors) % rows.shape[1]], {}
        widened = np.pad(gathered * weights, [(0, 0), (0, 0), (0, 4 - columns)])
        want = {"boxes": widened, "box_weights": weights[..., 0]}
    if "NegIndices" in inputs:
        options["negatives"] = _padded(inputs["NegIndices"][:, 0], inputs["NegIndices_lod"], -1)
    call = Call(
        "target_assign",
        encoded_boxes=_padded(boxes, starts, 0),
        labels=_padded(labels, starts, -1),
        matches=matches,
        **options,
    )
    return call, want, None, {}


def _permutohedral_filter(vector):
    call = Call(
        "permutohedral_filter",
        values=_points_last(vector.inputs["values"]),
        positions=_points_last(vector.inputs["features"]),
        normalize=NORMALIZATIONS[vector.params["normalization"]],
    )
    gradients = {"values": _points_last(vector.gradients["values"])}
    return call, _points_last(vector.outputs["output"]), _points_last(vector.upstream), gradients


def _crf_kernel(term):
    # pydensecrf reads a number as a reward for agreeing, but an array as a cost.
    weight = np.asarray(term["compat"], np.float64)
    weight = weight if weight.ndim == 0 else -(weight + weight.T) / 2
    spatial_std = np.broadcast_to(term["sxy"], 2)[::-1].tolist()
    normalize = NORMALIZATIONS[term["normalization"]]
    return CRFKernel(spatial_std, term.get("srgb"), weight.tolist(), normalize)


def _dense_crf(vector):
    shape = 1, vector.params["h"], vector.params["w"], vector.params["nlabels"]
    call = Call(
        "dense_crf",
        logits=-_points_last(vector.inputs["unary"]).reshape(shape),
        image=vector.inputs["rgbim"][None],
        kernels=[_crf_kernel(term) for term in vector.params["pairwise"]],
        iterations=vector.params["niter"],
    )
    return call, _points_last(vector.outputs["Q"]).reshape(shape), None, {}


# Each returns the call, its result, the upstream gradient and the gradients by argument.
TRANSLATIONS = {
    "ROIPooling": _roi_pool,
    "ROIAlign": _roi_align,
    "PSROIPooling": _psroi_pool,
    "DeformablePSROIPooling": _deformable_psroi_pool,
    "ModulatedDeformableConvolution": _deform_conv2d,
    "deform_conv2d": _deform_conv2d,
    "MultiBoxTarget": _multibox_target,
    "target_assign": _target_assign,
    "Permutohedral": _permutohedral_filter,
    "DenseCRF": _dense_crf,
}


def assert_reproduces(implementation, vector):
    call, want, upstream, gradients = TRANSLATIONS[vector.op](vector)
    got = implementation.forward(call)
    assert_results_close(softmax(got) if call.op == "dense_crf" else got, want, vector.tolerance)
    if gradients:
        got = implementation.gradients(call, upstream)
        assert_results_close(got, gradients, vector.gradient_tolerance)
