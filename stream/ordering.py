"""A stable sort on several keys that costs little where the rows are nearly in order."""

import numpy as np

from stream.kernel import in_place_kernel, inline


def stable_order(rows: np.ndarray, width: int) -> np.ndarray:
    """The permutation that sorts a matrix by its first `width` columns: a bottom-up merge sort."""
    order = np.arange(len(rows))
    _sort(rows, width, order, np.empty_like(order))
    return order


@in_place_kernel
def _sort(rows: np.ndarray, width: int, order: np.ndarray, spare: np.ndarray) -> None:
    run = 1
    while run < len(rows):
        for middle in range(run, len(rows), 2 * run):
            # Only the left run's rows that belong after the right run's first one have to move.
            place, moving = middle, 0
            while moving < run and before(rows, order[middle], order[place - 1], width):
                place -= 1
                spare[moving] = order[place]
                moving += 1
            right, end = middle, min(middle + run, len(rows))
            while moving:
                if right < end and before(rows, order[right], spare[moving - 1], width):
                    order[place] = order[right]
                    right += 1
                else:
                    moving -= 1
                    order[place] = spare[moving]
                place += 1
        run *= 2


@inline
def before(rows: np.ndarray, first: int, second: int, width: int) -> bool:
    """Whether one row sorts before another by the first `width` columns."""
    key = 0
    while key < width - 1 and rows[first, key] == rows[second, key]:
        key += 1
    return rows[first, key] < rows[second, key]
