"""Detectors' scores as a table."""

from typing import Any


def score_table(heading: str, rows: list[tuple[str, dict[str, Any]]]) -> str:
    """Lays out named results of `detops.training.evaluate`, each with its number of boxes."""
    width = max(len(heading), *(len(name) for name, _ in rows))
    lines = [f"{heading:<{width}}    boxes   mAP@0.5  mAP@0.75  mAP@[.5:.95]"]
    for name, row in rows:
        figures = (
            "-" if row[key] is None else f"{row[key]:.3f}" for key in ("map50", "map75", "map")
        )
        lines.append(f"{name:<{width}}" + "{:>9}{:>10}{:>10}{:>14}".format(row["boxes"], *figures))
    return "\n".join(lines)
