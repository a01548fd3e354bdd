"""The kernel families. A group goes to the first that takes it; the last takes any."""

from typing import Any

from strop.backends.gpu.families.depthwise import Depthwise
from strop.backends.gpu.families.family import Family
from strop.backends.gpu.families.formula import Formula
from strop.backends.gpu.families.matrix import Matrix

FAMILIES: tuple[type[Family[Any]], ...] = (Depthwise, Matrix, Formula)
