"""The check, made before any timing, that two libraries computed the same thing."""

from collections.abc import Mapping, Sequence

import numpy as np


class DisagreementError(Exception):
    """Two libraries' results differ by more than the task allows."""


def check_agreement(
    contender: str,
    results: Sequence[np.ndarray],
    reference: Sequence[np.ndarray],
    tolerances: Mapping[str, float],
) -> float:
    """Returns the greatest error of `results`, in the units of `Task.tolerances`.

    Elements that are masked in `reference`, for a reason given under the table, are left out.

    Raises:
        DisagreementError: If a shape differs, or an error is NaN or past its tolerance.
    """
    greatest = 0.0
    for (name, tolerance), got, want in zip(tolerances.items(), results, reference, strict=True):
        if got.shape != want.shape:
            raise DisagreementError(f"{contender}: {name} has shape {got.shape}, not {want.shape}")
        error = np.abs(np.asarray(got, np.float64) - np.asarray(want)) / max(1, abs(want).max())
        error[np.ma.getmaskarray(want)] = 0
        if wrong := np.count_nonzero(~(error <= tolerance)):  # Written so that NaN fails.
            worst = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            raise DisagreementError(
                f"{contender}: {name} is off by more than {tolerance:g} in {wrong} of {error.size}"
                f" elements; at {worst} it is {got[worst]}, not {want[worst]}"
            )
        greatest = max(greatest, float(error.max()))
    return greatest
