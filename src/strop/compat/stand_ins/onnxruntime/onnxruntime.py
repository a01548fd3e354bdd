"""What `import onnxruntime` finds after `strop.compat.onnxruntime.install()`."""

from strop.compat.onnxruntime import *  # noqa: F403
from strop.compat.onnxruntime import __path__, __version__  # noqa: F401
