"""Writes a kernel's body: renders expressions, and joins neighbouring accesses into vectors."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from strop.artifact.gpu import WARP, Fault, GpuTarget
from strop.backends.gpu.render import scalars
from strop.backends.gpu.render.frame import Frame
from strop.backends.gpu.render.source import is_constant
from strop.backends.gpu.render.storage import CHUNK, Storage
from strop.backends.gpu.render.writer import same_condition
from strop.ir import expr
from strop.ir.expr import Access, Expr, Fold, Table
from strop.ir.graph import Value
from strop.ir.index import Computed, Index, unflatten, within
from strop.ir.size import Dim, ceil_div, is_open, maybe, surely, terms_of
from strop.ir.types import F16, F32, I32
from strop.ops.builder import constant

LONGEST_RUN = 1024
"""Each addition can cost a float32 sum 2**-24 of its value, so a longer sum is a tree of partial sums."""
_BRANCHES = 64
"""How many partial sums meet at each node of that tree."""
_LONGEST_SPAN = 1 << 24
_TEAM_BRANCHES = 16
"""How many threads' results meet at a time in local memory."""


@dataclass(frozen=True)
class Team:
    """The `size` threads that share each reduction. This one is `member`, and its neighbours are `stride` apart.

    Both numbers are powers of two.
    """

    size: int
    member: Index
    stride: int


class KernelWriter(Frame):
    """Writes one kernel. With a `team`, its members share each reduction.

    Set `rough` where results are rounded to float16: activations then use cheaper approximations.
    """

    def __init__(self, target: GpuTarget, storage: Storage, dims: Sequence[Dim], threads: int, blocks: int) -> None:
        super().__init__(target, storage, dims, threads, blocks)
        self.team: Team | None = None
        self.rough = False
        self._tables: dict[Table, Value] = {}

    def variable(self, start: Expr) -> Expr:
        """An accumulator. An expression that uses it may be rendered only after the last `assign`."""
        return expr.argument(self.declare(scalars.c_type(start.dtype), self.value(start)), start.dtype)

    def assign(self, variable: Expr, code: str) -> None:
        self.line(f"{variable.attribute} = {code};")

    @contextmanager
    def summing_loop(self, count: int, unroll: int, sums: Sequence[Expr], additions: int = 1) -> Iterator[Index]:
        """A loop whose every turn adds to each of `sums` so many times. Long float32 sums keep their accuracy."""
        sums = [total for total in sums if total.dtype == F32]
        spans, span = [], max(LONGEST_RUN // additions, 1)
        while sums and maybe(span < count) and span <= _LONGEST_SPAN:
            spans.append(span)
            span *= LONGEST_RUN if is_open(count) else _BRANCHES
        with ExitStack() as levels:
            start, stop = "0", None
            for span in reversed(spans):
                start = self.index(levels.enter_context(self.loop(count, 1, start, stop, span)))
                stop = self.let("i32", f"min({start} + {span}, {self.size(count)})")
                levels.enter_context(self._partial_sums(sums))
            yield levels.enter_context(self.loop(count, unroll, start, stop))

    @contextmanager
    def _partial_sums(self, sums: Sequence[Expr]) -> Iterator[None]:
        """Set the values of `sums` aside, so that they start from zero, and add those back afterwards."""
        earlier = [self.declare("float", total.attribute) for total in sums]
        for total in sums:
            self.assign(total, "0.0f")
        yield
        for total, value in zip(sums, earlier, strict=True):
            self.assign(total, f"{value} + {total.attribute}")

    def preload(self, roots: Iterable[Expr]) -> None:
        """Issue the loads of `roots` now, to be under way together. Before `await_inputs`, only those of constants."""
        runs: defaultdict[Hashable, dict[int, list[Expr]]] = defaultdict(lambda: defaultdict(list))
        for node in self._pending(roots):
            if node.kind == "load" and (self._awaited or is_constant(node.attribute.tensor)):
                access: Access = node.attribute
                if not any(isinstance(atom, Computed) for index in node.indices() for atom in index.atoms()):
                    offset = terms_of(access.index.offset).get((), 0)
                    runs[access.tensor, access.index - offset, same_condition(access.guards)][offset].append(node)
        for run in runs.values():
            for offset in sorted(run):
                if run[offset][0] not in self._known:
                    self._load_run(run, offset)

    def _load_run(self, run: dict[int, list[Expr]], offset: int) -> None:
        access: Access = run[offset][0].attribute
        length = next(n for n in range(1, CHUNK + 1) if n == CHUNK or offset + n not in run)
        width = self._width(access.tensor, access.index, 1 << length.bit_length() - 1)
        for lane, code in enumerate(self._fetch(access.tensor, access.index, width, self.condition(access.guards))):
            self._known.update(dict.fromkeys(run[offset + lane], code))

    def _pending(self, roots: Iterable[Expr]) -> Iterator[Expr]:
        """The nodes that have no name yet, less those inside reductions, each after its arguments."""
        seen: set[Expr] = set()
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            node, ready = stack.pop()
            if ready:
                yield node
            elif node not in seen and node.kind not in ("const", "argument") and node not in self._known:
                seen.add(node)
                stack.append((node, True))
                stack += [(arg, False) for arg in reversed(node.args) if node.kind != "reduce"]

    def values(self, roots: Sequence[Expr]) -> list[str]:
        """A name or literal for each of `roots`. Reductions over the same variables share one loop."""
        self.preload(roots)
        pending = list(self._pending(roots))
        for node in pending:
            if node.kind == "reduce" and node not in self._known:
                self._reduce(
                    node.attribute, [n for n in pending if n.kind == "reduce" and n.attribute == node.attribute]
                )
            self.value(node)
        return [self.value(root) for root in roots]

    def value(self, node: Expr) -> str:
        if node.kind == "const":
            return scalars.literal(node.attribute, node.dtype)
        if node.kind == "argument":
            return str(node.attribute)
        if (name := self._known.get(node)) is None:
            name = self._known[node] = self._render(node)
        return name

    def _render(self, node: Expr) -> str:
        match node.kind:
            case "load":
                access: Access = node.attribute
                return self._fetch(access.tensor, access.index, 1, self.condition(access.guards))[0]
            case "size":
                return self.size(node.attribute)
            case "holds":
                return self.condition(node.attribute) or "true"
            case "position":
                return self.index(node.attribute)
            case "reduce":
                self._reduce(node.attribute, [node])
                return self._known[node]
            case "lookup":
                table = self._tables.setdefault(node.attribute, constant(node.attribute.values))
                entry = self.named(self.let("i32", self.value(node.args[0])), table.type.size)
                return self._fetch(table, entry, 1, None)[0]
            case "exp" | "tanh" | "erf" if self.rough and node.dtype == F32:
                return self.let("float", f"rough_{node.kind}({self.value(node.args[0])})")
            case "div" if self.rough and node.dtype == F32 and _is_logistic(node.args[1]):
                return self.let("float", "{} * rough_reciprocal({})".format(*map(self.value, node.args)))
            case "checked":
                given = self.value(node.args[0])
                inside = self.let("bool", f"{given} >= 0 && {given} < {self.size(node.attribute)}")
                self._fail(Fault.INDEX, f"!{inside}")
                return self.let("i32", f"{inside} ? (i32){given} : 0")
        return self.let(scalars.c_type(node.dtype), scalars.operation(node, [self.value(arg) for arg in node.args]))

    def _reduce(self, fold: Fold, nodes: Sequence[Expr]) -> None:
        team, self.team = self.team, None  # a reduction inside this one is each thread's own
        dtypes = [F32 if node.dtype == F16 else node.dtype for node in nodes]
        totals = [self.variable(expr.identity(fold.combine, dtype)) for dtype in dtypes]
        extents = tuple(variable.extent for variable in fold.variables)
        length, size = math.prod(extents), team.size if team else 1
        turns = ceil_div(length, size)
        unroll = turns if surely(turns * len(nodes) <= 128) else 4
        with self.summing_loop(turns, unroll, totals if fold.combine == "add" else ()) as turn:
            at = turn * size + team.member if team else turn
            with self.when(within(at, length)), self.scope():
                for variable, index in zip(fold.variables, unflatten(at, extents), strict=True):
                    self.bind(variable, index)
                for total, code in zip(totals, self.values([node.args[0] for node in nodes]), strict=True):
                    self.assign(total, scalars.primitive(fold.combine, total.dtype, [total.attribute, code]))
        if team:
            self.combine(fold.combine, totals, team)
        for node, total in zip(nodes, totals, strict=True):
            self._known[node] = self.let(scalars.c_type(node.dtype), scalars.rounded(total.attribute, node.dtype))
        self.team = team

    def combine(self, combine: str, totals: Sequence[Expr], team: Team) -> None:
        """Give every member of the team the combination of all their `totals`. The whole block must get here."""
        size, stride = team.size, team.stride
        if self.target.shuffles and self.threads % WARP == 0 and all(total.dtype in (F32, I32) for total in totals):
            while size > 1 and stride < WARP:
                for total in totals:
                    other = self.declare(scalars.c_type(total.dtype), f"SHUFFLE_XOR({total.attribute}, {stride})")
                    self.assign(total, scalars.primitive(combine, total.dtype, [total.attribute, other]))
                size, stride = size // 2, stride * 2
        shared = [self.local(total.dtype, self.threads) for total in totals] if size > 1 else []
        while size > 1:
            branches = min(size, _TEAM_BRANCHES)
            first = self.thread - self.thread // stride % branches * stride
            for memory, total in zip(shared, totals, strict=True):
                self.write(memory, self.thread, [total])
            self.barrier()
            for memory, total in zip(shared, totals, strict=True):
                parts = [self.read(memory, first + branch * stride)[0] for branch in range(branches)]
                self.assign(total, self.value(functools.reduce(functools.partial(expr.apply, combine), parts)))
            self.barrier()
            size, stride = size // branches, stride * branches


def _is_logistic(divisor: Expr) -> bool:
    """Whether it is `exp(x) + 1`. Other quotients stay exact, since they may be whole numbers."""
    return divisor.kind == "add" and divisor.args[0].kind == "exp" and divisor.args[1] is expr.const(1, F32)
