"""What `import ai_edge_litert` finds after `strop.compat.litert.install()`."""

import strop.compat.litert as _drop_in
from strop.compat._install import real_folders as _real_folders

__version__, interpreter = _drop_in.__version__, _drop_in.interpreter
__path__ = [*_drop_in.__path__, *_real_folders(__name__, __file__)]
