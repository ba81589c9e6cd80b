"""The tasks that tell each chunk of a scan what came before it on its line.

The states are merged along a chain. With a tree, Dask runs ahead and holds many of the chunks.
"""

import itertools
from collections import defaultdict

from dask.task_spec import Task, TaskRef

from mgreduce.execute import tasks
from mgreduce.execute.graph import Graph
from mgreduce.execute.layout import Layout
from mgreduce.execute.orders import Block
from mgreduce.execute.rechunk import MOST_CARRIES
from mgreduce.execute.regions import REGION_BYTES

# Dask holds a link's chunks until it has run. So it takes this many, if their states are small.
STRIDE = 9
SMALL_STATE_BYTES = 64 << 10


def add_carries(graph: Graph, layout: Layout) -> dict[Block, TaskRef]:
    """The link that has each block's aggregation. The first of a line has none."""
    call, lines = layout.call, defaultdict(list)
    for block in layout.chunks:
        lines[tuple(at for axis, at in enumerate(block) if axis not in call.axes)].append(block)
    chains = [list(itertools.pairwise(line)) for line in lines.values()]
    if None not in layout.batcher.owners:  # Its chunks are held anyway.
        chains, stride = [list(itertools.chain(*chains))], REGION_BYTES // layout.state_bytes
    else:
        stride = max(
            STRIDE * (layout.state_bytes <= SMALL_STATE_BYTES), len(chains[0]) // MOST_CARRIES
        )
    stride = max(stride, 1)

    links: dict[Block, TaskRef] = {}
    for steps in (
        chain[at : at + stride] for chain in chains for at in range(0, len(chain), stride)
    ):
        batches = layout.batcher.batches([layout.chunks[block][0] for block, _ in steps], 0)
        states = [layout.add(graph, batch, [], {}, finishes=False) for batch in batches]
        task = Task(None, tasks.carry, call, steps, links.get(steps[0][0], {}), *states)
        links |= dict.fromkeys(
            (block for _, block in steps), graph.add(layout.prefix("carry"), task)
        )
    return links
