"""Detectors' scores as a table."""

from typing import Any

MEANS = {"map50": "mAP@0.5", "map75": "mAP@0.75", "map": "mAP@[.5:.95]"}
AT_THE_THRESHOLD = {name: name for name in ("precision", "recall", "threshold")}


def score_table(heading: str, rows: list[tuple[str, dict[str, Any]]]) -> str:
    """Lays out named results of `detops.training.evaluate`, each with its number of boxes."""
    columns = {key: title for key, title in (MEANS | AT_THE_THRESHOLD).items() if key in rows[0][1]}
    width = max(len(heading), *(len(name) for name, _ in rows))
    lines = ["  ".join([heading.ljust(width), "  boxes", *columns.values()])]
    for name, row in rows:
        figures = (
            ("-" if row[key] is None else f"{row[key]:.3f}").rjust(len(title))
            for key, title in columns.items()
            if key in row
        )
        lines.append("  ".join([name.ljust(width), f"{row['boxes']:>7}", *figures]))
    return "\n".join(lines)
