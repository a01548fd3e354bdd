"""Links the 32-bit ELF object of one function, and the helpers that it calls.

The result is like that of `codegen/linker.py`: position-independent code that imports nothing.
"""

import struct
from collections.abc import Callable

from strop.backends.cpu.armv7.helpers import HELPERS
from strop.backends.cpu.codegen.linker import SYMBOL_TABLE, LinkError, Section, appended, contents, loaded_sections

_RELOCATIONS, _UNWINDING_TABLE = 9, 0x70000001
_RELATIVE = 3  # R_ARM_REL32
_BRANCHES = {28, 29}  # R_ARM_CALL and R_ARM_JUMP24


def link_armv7(elf: bytes, helper: Callable[[str], bytes]) -> bytes:
    """`helper` gives the linked code of one of `HELPERS`."""
    (table_offset,), (count,) = struct.unpack_from("<I", elf, 0x20), struct.unpack_from("<H", elf, 0x30)
    sections = [Section(*struct.unpack_from("<10I", elf, table_offset + 40 * i)) for i in range(count)]
    image, starts = loaded_sections(elf, [s._replace(flags=0) if s.type == _UNWINDING_TABLE else s for s in sections])
    (table,) = (section for section in sections if section.type == SYMBOL_TABLE)
    names, addresses = contents(elf, sections[table.link]), []
    for name, value, _, _, _, home in struct.iter_unpack("<IIIBBH", contents(elf, table)):
        if home or not name:
            addresses.append(starts.get(home, 0) + value)
        elif (called := names[name : names.index(0, name)].decode()) in HELPERS:
            addresses.append(appended(image, helper(called)))
        else:
            raise LinkError(f"generated code calls {called}")
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, info in struct.iter_unpack("<II", contents(elf, section)):
                _relocate(image, info & 0xFF, starts[section.info] + offset, addresses[info >> 8])
    return bytes(image)


def _relocate(image: bytearray, kind: int, place: int, target: int) -> None:
    """The addend is what the place holds already."""
    (word,), distance = struct.unpack_from("<I", image, place), target - place
    if kind == _RELATIVE:
        word = (word + distance) & 0xFFFFFFFF
    elif kind in _BRANCHES and abs(distance) < 1 << 24:
        word = word & 0xFF000000 | (word + distance // 4) & 0xFFFFFF
    else:
        raise LinkError(f"generated code has a relocation of type {kind} that cannot be resolved")
    struct.pack_into("<I", image, place, word)
