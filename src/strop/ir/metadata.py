"""What a model file says about itself, apart from its graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Normalization(NamedTuple):
    """An input takes (value - mean) / std. Each holds one number, or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Metadata(Mapping[str, str]):
    """A model's metadata. It reads as a mapping of its `properties`, the free-form text entries.

    `labels` holds class names by output name, and `normalization` is by input name. `files` holds those that are
    packed into a TFLite model. Only ONNX has a `domain` and a `graph_description`.
    """

    properties: Mapping[str, str] = field(default_factory=dict)
    name: str = ""
    description: str = ""
    version: str = ""
    author: str = ""
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    normalization: Mapping[str, Normalization] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    domain: str = ""
    graph_description: str = ""

    def __getitem__(self, key: str) -> str:
        return self.properties[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.properties)

    def __len__(self) -> int:
        return len(self.properties)
