"""Graph optimisations that suit every backend, one to a file.

None changes an integer result, and each takes time linear in the graph's size.
"""

from strop.ir.graph import Graph
from strop.passes.channel_scales import fold_channel_scales
from strop.passes.common import merge_common
from strop.passes.concatenations import narrow_concatenations
from strop.passes.constants import fold_constants
from strop.passes.identities import drop_identities
from strop.passes.padding import fold_padding
from strop.passes.pools import separate_pools
from strop.passes.reshapes import merge_reshapes
from strop.passes.tables import merge_tables
from strop.passes.transposes import sink_transposes

PASSES = (
    fold_constants,
    drop_identities,
    merge_reshapes,
    merge_common,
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
    return tidy(graph)


def tidy(graph: Graph) -> Graph:
    """As `simplify`, but it makes no composite operators."""
    graph = graph.pruned()
    for rewrite in PASSES:
        graph = rewrite(graph)
    return graph
