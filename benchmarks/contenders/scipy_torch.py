"""SciPy's matching for costs that are on a GPU, as DETR's training does it."""

import torch

from benchmarks import workloads as w
from benchmarks.contenders import Case, matching_summary
from benchmarks.contenders.scipy import solver, wide_costs


def linear_assignment(data: w.Arrays, device: str) -> Case:
    """Only the real columns go to the host, in one copy, and the counts are there already."""
    costs = torch.tensor(wide_costs(data), device=device)
    on_host = torch.empty(costs.shape, dtype=costs.dtype, pin_memory=costs.is_cuda).copy_(costs)
    solve = solver(on_host.numpy(), data["counts"])

    def match() -> torch.Tensor:
        on_host.copy_(costs)
        return torch.from_numpy(solve()).to(device)

    return Case(match, lambda matches: matching_summary(matches.cpu().numpy(), data))
