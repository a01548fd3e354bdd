"""Graph optimisations that suit every backend, one to a file.

None changes an integer result, and each takes time linear in the graph's size.
"""

from collections.abc import Callable, Iterable

from strop.ir.graph import Graph
from strop.passes.attention import find_attention
from strop.passes.channel_scales import fold_channel_scales
from strop.passes.common import merge_common
from strop.passes.concatenations import narrow_concatenations
from strop.passes.constants import fold_constants
from strop.passes.identities import drop_identities
from strop.passes.loops import with_bodies
from strop.passes.norms import find_norms
from strop.passes.padding import fold_padding
from strop.passes.pools import separate_pools
from strop.passes.reinterpreting import cancel_reinterpreting
from strop.passes.reshapes import merge_reshapes
from strop.passes.tables import merge_tables
from strop.passes.transposes import sink_transposes

_CLEANING = (fold_constants, cancel_reinterpreting, drop_identities, merge_reshapes, merge_common)
_COMPOSING = (find_norms, find_attention)
_REARRANGING = (
    sink_transposes,
    merge_reshapes,
    merge_common,
    merge_tables,
    fold_padding,
    separate_pools,
    fold_channel_scales,
    narrow_concatenations,
)


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs and outputs, in order. `graph` is left as it was."""
    return _through(with_bodies(graph, simplify), (*_CLEANING, *_COMPOSING, *_REARRANGING))


def tidy(graph: Graph) -> Graph:
    """As `simplify`, but it makes no composite operators."""
    return _through(graph, (*_CLEANING, *_REARRANGING))


def with_composites(graph: Graph) -> Graph:
    """The graph as `simplify` has it once it has looked for attention and the norms."""
    return _through(graph, (*_CLEANING, *_COMPOSING))


def _through(graph: Graph, passes: Iterable[Callable[[Graph], Graph]]) -> Graph:
    graph = graph.pruned()
    for rewrite in passes:
        graph = rewrite(graph)
    return graph
