"""The permutohedral filter in vectorised PyTorch: a sort stands in for the hash table."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks import workloads as w


def crf_kernels(device: str) -> Callable[[Tensor], list[tuple[Tensor, float]]]:
    """A function from an image to each CRF kernel's `(pixels, d)` positions and weight."""
    # Tensors, since a GPU divides by a Python number by multiplying, and rounds differently.
    gaussian = torch.tensor([w.GAUSSIAN_STD] * 2, device=device)
    bilateral = torch.tensor([w.BILATERAL_STD] * 2 + [w.COLOR_STD] * 3, device=device)

    def kernels(image: Tensor) -> list[tuple[Tensor, float]]:
        rows, cols = (torch.arange(n, dtype=torch.float32, device=device) for n in image.shape[:2])
        grid = torch.stack(torch.meshgrid(cols, rows, indexing="xy"), dim=-1)
        points = torch.cat([grid, image.float()], dim=-1).flatten(0, 1)
        return [
            (points[:, :2] / gaussian, w.GAUSSIAN_WEIGHT),
            (points / bilateral, w.BILATERAL_WEIGHT),
        ]

    return kernels


class Lattice:
    """A symmetrically normalised Gaussian filter over `(points, d)` positions."""

    def __init__(self, positions: Tensor) -> None:
        corners = positions.shape[1] + 1
        keys, self._weights = _enclosing_simplices(positions)

        # A key is packed as the digits of one integer, so a step along an axis is an addition.
        # The last coordinate follows from the others.
        bits = 62 // (corners - 1)
        digits = [1 << (bits * k) for k in range(corners - 1)] + [0]
        places = torch.tensor(digits, device=positions.device)
        codes, self._vertices = torch.unique((keys * places).sum(-1), return_inverse=True)

        steps = places.sum() - corners * places
        wanted = codes + torch.stack([steps, -steps], dim=1)[..., None]
        found = torch.searchsorted(codes, wanted).clamp_(max=len(codes) - 1)
        self._neighbours = torch.where(codes[found] == wanted, found, len(codes))

        self._weights *= (1 + 2.0 ** (1 - corners)) ** -0.5  # Once in the splat, once in the slice.
        self._weights *= torch.rsqrt(self.filter(torch.ones_like(positions[:, :1])) + 1e-20)

    def filter(self, values: Tensor) -> Tensor:
        # The extra row stays zero, and stands for every absent neighbour.
        grid = values.new_zeros(self._neighbours.shape[-1] + 1, values.shape[1])
        shares = self._weights[..., None] * values[:, None]
        grid.index_add_(0, self._vertices.flatten(), shares.flatten(0, 1))
        for pair in self._neighbours:
            grid[:-1].add_(grid[pair].sum(0), alpha=0.5)
        return functional.embedding_bag(
            self._vertices, grid, per_sample_weights=self._weights, mode="sum"
        )


def _enclosing_simplices(positions: Tensor) -> tuple[Tensor, Tensor]:
    """The corners' keys `(points, corners, d + 1)` and barycentric weights `(points, corners)`."""
    dims = positions.shape[1]
    size = dims + 1
    index = torch.arange(size, device=positions.device)

    elevated = _elevate(positions)
    nearest = torch.round(elevated * (1 / size))
    residual = elevated - size * nearest
    mine, other = residual[:, :, None], residual[:, None, :]
    rank = torch.where(index < index[:, None], other >= mine, other > mine).sum(-1)
    rank += nearest.sum(-1, keepdim=True).long()
    origin = size * (nearest.long() - rank // size)
    rank %= size

    ascending = torch.empty_like(elevated).scatter_(1, dims - rank, (elevated - origin) / size)
    weights = ascending - ascending.roll(1, dims=1)
    weights[:, 0] += 1
    corner = index[:, None]
    return origin[:, None] + corner - size * (rank[:, None] > dims - corner), weights


def _elevate(positions: Tensor) -> Tensor:
    """Maps onto the lattice's plane, rounding as densecrf does so as to find the same vertices."""
    dims = positions.shape[1]
    spread = float(np.float32((dims + 1) * math.sqrt(2 / 3)))
    total = torch.zeros_like(positions[:, 0])
    columns = []
    for k in range(dims, 0, -1):
        scaled = positions[:, k - 1] * (spread / math.sqrt(k * (k + 1)))
        columns.append(total - k * scaled)
        total = total + scaled
    return torch.stack([total, *reversed(columns)], dim=1)
