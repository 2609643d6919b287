"""The Hungarian method. Among several best matchings, it may choose another than the kernels do."""

import numpy as np


def _columns_of_rows(costs):
    """Matches every row of a matrix that is no taller than wide. None if that costs infinity."""
    rows, columns = costs.shape
    row_price, column_price = np.zeros(rows), np.zeros(columns)
    column_of, row_of = np.full(rows, -1), np.full(columns, -1)
    for start in range(rows):
        # Grows a tree of pairs whose cost equals their prices, until it reaches a free column.
        slack, parent = np.full(columns, np.inf), np.full(columns, -1)
        tree_rows, in_tree, row = [], np.zeros(columns, bool), start
        while row >= 0:
            tree_rows.append(row)
            reduced = costs[row] - row_price[row] - column_price
            closer = ~in_tree & (reduced < slack)
            slack[closer], parent[closer] = reduced[closer], row
            column = slack.argmin()
            least = slack[column]
            if least == np.inf:
                return None
            row_price[tree_rows] += least
            column_price[in_tree] -= least
            slack -= least
            in_tree[column], slack[column], row = True, np.inf, row_of[column]
        while column >= 0:
            row = row_of[column] = parent[column]
            column_of[row], column = column, column_of[row]
    return column_of


def linear_assignment(costs, counts=None):
    batch, rows, columns = costs.shape
    matches = np.full((batch, rows), -1)
    for image, count in enumerate([columns] * batch if counts is None else counts):
        real = costs[image, :, :count].astype(np.float64)
        if not (real > -np.inf).all():
            continue
        found = _columns_of_rows(real if rows <= count else real.T)
        if found is None:
            continue
        if rows <= count:
            matches[image] = found
        else:
            matches[image, found] = np.arange(count)
    return matches
