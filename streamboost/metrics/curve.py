"""Sums over the whole run, in a bounded number of stretches."""

import numpy as np

POINTS = 256
RECENT = 1000


class Curve:
    """Once the stretches are used up, neighbours merge. Terms are added one by one, so batching alters no bit."""

    def __init__(self, n_series: int) -> None:
        self.count = 0
        self.sums = np.zeros((POINTS, n_series))
        self.positions = np.zeros(POINTS)  # the records learned by the end of each stretch
        self.recent = np.zeros((RECENT, n_series))

    @property
    def stretch(self) -> int:
        return 2 ** (max(0, self.count - 1) // POINTS).bit_length()

    @property
    def n_points(self) -> int:
        return -(-self.count // self.stretch)

    def add(self, terms: np.ndarray, learned: int) -> None:
        """`terms` is (records, series). `learned` counts the records learned, these included."""
        tail = terms[-RECENT:]
        self.recent[(self.count + np.arange(len(terms) - len(tail), len(terms))) % RECENT] = tail
        while len(terms):
            stretch = self.stretch
            if self.count == stretch * POINTS:
                self._merge_neighbours()
                stretch *= 2
            size, n_series = min(len(terms), stretch * POINTS - self.count), terms.shape[1]
            points = (self.count + np.arange(size)) // stretch
            places = points * n_series + np.arange(n_series)[:, None]
            np.add.at(self.sums.reshape(-1), places.ravel(), terms[:size].T.ravel())
            self.positions[points] = learned - len(terms) + np.arange(1, size + 1)
            self.count += size
            terms = terms[size:]

    def _merge_neighbours(self) -> None:
        half = POINTS // 2
        self.sums[:half], self.positions[:half] = self.sums[::2] + self.sums[1::2], self.positions[1::2].copy()
        self.sums[half:], self.positions[half:] = 0, 0
