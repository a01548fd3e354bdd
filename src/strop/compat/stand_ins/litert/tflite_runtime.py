"""What `import tflite_runtime` finds after `strop.compat.litert.install()`."""

from strop.compat.litert import __path__, __version__, interpreter  # noqa: F401
