"""Keys in order, each with a weight."""

from collections.abc import Hashable


class Weights:
    """Lays the keys' weights end to end, oldest first, and finds the key at any point of that line.

    Every call takes logarithmic time. The weights are the leaves of a binary tree of sums, in which
    node `n` has the children `2n` and `2n + 1`. With a, b and c at 1, 0 and 2, the nodes are
    `3 | 1 2 | 1 0 2 0`. The point 1.5 is past the left sum, so it is 0.5 into the right one: c.

    A new key takes the next leaf, and a removed one leaves a zero. When the leaves run out, the
    keys that are left move to the start of a new tree.
    """

    def __init__(self) -> None:
        self._leaves: dict[Hashable, int] = {}
        self._keys: list[Hashable] = []
        self._sums = [0.0, 0.0]

    def __len__(self) -> int:
        return len(self._leaves)

    @property
    def total(self) -> float:
        return self._sums[1]

    def __setitem__(self, key: Hashable, weight: float) -> None:
        if key not in self._leaves:
            if len(self._keys) == len(self._sums) // 2:
                self._rebuild()
            self._leaves[key] = len(self._keys)
            self._keys.append(key)
        self._set(self._leaves[key], weight)

    def __delitem__(self, key: Hashable) -> None:
        self._set(self._leaves.pop(key), 0.0)

    def find(self, point: float) -> Hashable:
        """The key whose weight covers `point`, from 0 to `total`. It never has a weight of 0."""
        sums, node, first_leaf = self._sums, 1, len(self._sums) // 2
        while node < first_leaf:
            node *= 2
            if point >= sums[node] and sums[node + 1] > 0:
                point -= sums[node]
                node += 1
        return self._keys[node - first_leaf]

    def _set(self, leaf: int, weight: float) -> None:
        sums, node = self._sums, len(self._sums) // 2 + leaf
        if sums[node] != weight:
            sums[node] = weight
            while node := node // 2:
                sums[node] = sums[2 * node] + sums[2 * node + 1]

    def _rebuild(self) -> None:
        weights = [self._sums[len(self._sums) // 2 + leaf] for leaf in self._leaves.values()]
        room = 1 << (2 * len(weights)).bit_length()
        self._keys = list(self._leaves)
        self._leaves = {key: leaf for leaf, key in enumerate(self._keys)}
        self._sums = [0.0] * room + weights + [0.0] * (room - len(weights))
        for node in reversed(range(1, room)):
            self._sums[node] = self._sums[2 * node] + self._sums[2 * node + 1]
