"""What `import onnxruntime` finds after `strop.compat.onnxruntime.install()`."""

import strop.compat.onnxruntime as _drop_in
from strop.compat._install import real_folders as _real_folders
from strop.compat.onnxruntime import *  # noqa: F403

__version__ = _drop_in.__version__
__path__ = [*_drop_in.__path__, *_real_folders(__name__, __file__)]
