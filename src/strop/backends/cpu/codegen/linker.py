"""Links the ELF object of one function into position-independent code that imports nothing.

LLVM writes ELF for every operating system, so there is one format to read. The result may be placed at any multiple
of `ALIGNMENT`, on any system with the architecture and calling convention that it was compiled for.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from strop.artifact.alignment import ALIGNMENT

SYMBOL_TABLE, _RELOCATIONS = 2, 4
_ALLOCATED, _EXECUTABLE = 2, 4

_X86_RELATIVE = {2, 4}  # R_X86_64_PC32 and R_X86_64_PLT32
_AARCH64_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
_AARCH64_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
"""The relocations of an addition or a load, each with the number of low bits that its instruction leaves out."""


class LinkError(Exception):
    """The object needs something from outside itself. That is a fault in Strop's code generator."""


class Section(NamedTuple):
    """An ELF section header."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(elf: bytes) -> bytes:
    """The function's code, which starts at its entry, followed by its constants."""
    (table_offset,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table_offset + 64 * i)) for i in range(count)]
    image, starts = loaded_sections(elf, sections)
    addresses = list(_symbol_addresses(elf, sections, starts))
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(elf, section)):
                _relocate(image, kind, starts[section.info] + offset, addresses[symbol] + addend)
    return bytes(image)


def loaded_sections(elf: bytes, sections: list[Section]) -> tuple[bytearray, dict[int, int]]:
    """An image of the sections that take memory, with the code first, and where each of them starts."""
    image, loaded = bytearray(), [number for number, section in enumerate(sections) if section.flags & _ALLOCATED]
    loaded.sort(key=lambda number: not sections[number].flags & _EXECUTABLE)
    return image, {number: appended(image, contents(elf, sections[number])) for number in loaded}


def appended(image: bytearray, piece: bytes) -> int:
    """Add a piece at the next multiple of `ALIGNMENT`, and give that place."""
    image += bytes(-len(image) % ALIGNMENT) + piece
    return len(image) - len(piece)


def contents(elf: bytes, section: Section) -> bytes:
    return elf[section.offset : section.offset + section.size]


def _symbol_addresses(elf: bytes, sections: list[Section], starts: dict[int, int]) -> Iterator[int]:
    (table,) = (section for section in sections if section.type == SYMBOL_TABLE)
    names = contents(elf, sections[table.link])
    for name, _, _, section, value, _ in struct.iter_unpack("<IBBHQQ", contents(elf, table)):
        if name and not section:
            raise LinkError(f"generated code calls {names[name : names.index(0, name)].decode()}")
        yield starts.get(section, 0) + value


def _relocate(image: bytearray, kind: int, place: int, target: int) -> None:
    (instruction,) = struct.unpack_from("<I", image, place)
    if kind in _X86_RELATIVE:
        instruction = (target - place) & 0xFFFFFFFF
    elif kind == _AARCH64_PAGE and abs(distance := (target & ~0xFFF) - place) < 1 << 20:
        # ADRP would need the image to start on a page. ADR, which reaches 1 MiB, gives the same address anywhere.
        instruction = 0x10000000 | (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5 | instruction & 0x1F
    elif kind in _AARCH64_WITHIN_PAGE:
        instruction |= (target & 0xFFF) >> _AARCH64_WITHIN_PAGE[kind] << 10
    else:
        raise LinkError(f"generated code has a relocation of type {kind} that cannot be resolved")
    struct.pack_into("<I", image, place, instruction)
