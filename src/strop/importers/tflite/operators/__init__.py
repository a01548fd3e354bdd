"""The lowerings, by family. Importing a module registers its operators."""

from strop.importers.tflite.operators import (  # noqa: F401
    binary,
    control,
    conversion,
    creation,
    detection,
    indexing,
    linear,
    lstm,
    mediapipe,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    resize,
    selection,
    unary,
)
