"""The Philox generator, with a block in each 64-bit lane."""

import numpy as np

from strop.backends.cpu.codegen.lowering import Lowering
from strop.backends.cpu.codegen.phase import Phase
from strop.backends.cpu.codegen.tiling import exact_tiles
from strop.backends.cpu.codegen.vector import Vec, concatenate, constant
from strop.backends.cpu.kernels.standalone import StandaloneFamily
from strop.ir.index import Index
from strop.ir.types import U32, U64
from strop.ops.noise import KEY_STEPS, MULTIPLIERS, ROUNDS, RandomWords

_LOW = 2**32 - 1


class RandomWordsFamily(StandaloneFamily[RandomWords]):
    name = "random_words"
    operators = (RandomWords,)

    @property
    def cycles(self) -> int:
        return self.op.blocks * 80 // self.machine.target.lanes

    @property
    def tasks(self) -> int:
        return self.op.blocks

    def phases(self) -> list[Phase]:
        phase = Phase(self.machine)
        for tiles in exact_tiles(self.op.blocks, phase.target.lanes):
            with tiles.loop(phase, phase.share) as first:
                words = concatenate(self._words(phase, first, tiles.length))
                by_block = np.arange(words.width).reshape(4, -1).T.ravel().tolist()
                (phase.pointer(self.anchor.output) + first * 4).store(words.shuffle(by_block))
        return [phase]

    def _words(self, phase: Phase, first: Index, width: int) -> list[Vec]:
        """Only the low half of a lane counts."""
        low, high, *counter, key0, key1 = (Lowering(phase).value(self.read(0, i).cast(U64)) for i in range(6))
        blocks = constant(phase, np.arange(width), U64) + ((high << 32 | low) + phase.index(first).cast(U64))
        counter = [blocks, blocks >> 32, *counter]
        for _ in range(ROUNDS):
            left, right = (counter[0] & _LOW) * MULTIPLIERS[0], (counter[2] & _LOW) * MULTIPLIERS[1]
            counter = [right >> 32 ^ counter[1] ^ key0, right, left >> 32 ^ counter[3] ^ key1, left]
            key0, key1 = key0 + KEY_STEPS[0], key1 + KEY_STEPS[1]
        return [word.cast(U32) for word in counter]
