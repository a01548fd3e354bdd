"""How messages show shapes and tensors."""

from collections.abc import Iterable, Sequence

from strop.ir.types import TensorInfo


def spelt(shape: Sequence[int | str] | None) -> str:
    return "[unknown rank]" if shape is None else f"[{','.join(map(str, shape))}]"


def listed(infos: Iterable[TensorInfo]) -> str:
    return ", ".join(repr(info.name) for info in infos) or "nothing"
