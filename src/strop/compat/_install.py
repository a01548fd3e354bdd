"""Makes another runtime's `import` find Strop's drop-in for it.

A folder under `stand_ins` holds one small module for each name that is taken over. Putting that folder first on the
path works whether or not the real package is installed, and reaches the workers that `multiprocessing` starts.
"""

import logging
import os
import runpy
import sys
from importlib.machinery import PathFinder
from pathlib import Path

logger = logging.getLogger(__name__)


def install_stand_ins(name: str) -> str:
    """Put the folder of this name first on the import path, and return it."""
    folder = Path(__file__).with_name("stand_ins") / name
    for package in (path.stem for path in folder.glob("*.py")):
        loaded = sys.modules.get(package)
        if loaded is not None and Path(getattr(loaded, "__file__", None) or "").parent == folder:
            continue
        if loaded is not None:
            logger.warning("code that has already imported %s keeps the real one; call install() first", package)
        for module in [module for module in sys.modules if module.partition(".")[0] == package]:
            del sys.modules[module]
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    return str(folder)


def real_folders(package: str, stand_in: str) -> list[str]:
    """Where the real package is, if it is installed. Its tools that only read and write models can still be imported.

    `stand_in` is the file that has taken its name.
    """
    others = [entry for entry in sys.path if entry != os.path.dirname(stand_in)]
    spec = PathFinder.find_spec(package, others)
    return list(spec.submodule_search_locations or ()) if spec else []


def run_program(name: str) -> None:
    """Run the script or module on the command line as Python would, with the stand-ins in it and in its children."""
    words = sys.argv[1:]
    is_module = words[:1] == ["-m"]
    if len(words) <= is_module or words[is_module].startswith("-"):
        sys.exit(f"usage: python -m strop.compat.{name} (SCRIPT | -m MODULE) [ARGUMENTS]")
    sys.argv = words[is_module:]
    if not is_module:
        if not os.path.exists(words[0]):
            sys.exit(f"Error: there is no script {words[0]}; check the path")
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
    folder = install_stand_ins(name)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
