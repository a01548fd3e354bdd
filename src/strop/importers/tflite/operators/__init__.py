"""The lowerings, by family. Importing a module registers its operators."""

from strop.importers.tflite.operators import (  # noqa: F401
    binary,
    conversion,
    detection,
    indexing,
    linear,
    movement,
    normalization,
    pooling,
    reduction,
    resize,
    unary,
)
