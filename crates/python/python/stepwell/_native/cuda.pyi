from collections.abc import Sequence
from typing import TypeAlias

_Gamma: TypeAlias = tuple[float, int | None]
_Decays: TypeAlias = tuple[float, float]

def scratch_len(shape: tuple[int, int, bool]) -> int: ...

class Kernels:
    def __init__(self, ordinal: int) -> None: ...
    def cumsum(self, call: object, right: bool, gamma: _Gamma, x: int, y: int) -> None: ...
    def cumsum_grad(
        self,
        call: object,
        right: bool,
        gamma: _Gamma,
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> None: ...
    def gae(
        self,
        call: object,
        decays: _Decays,
        inputs: Sequence[int],
        has_discount: bool,
        outputs: tuple[int, int | None],
    ) -> None: ...
    def masked_gae(
        self, call: object, decays: _Decays, inputs: Sequence[int], advantage: int
    ) -> None: ...
