"""Looks for races in the graphs that TensorFlow runs, after it has optimised them."""

import contextlib
import graphlib
from collections import defaultdict

from tensorflow.python.eager import context


@contextlib.contextmanager
def optimised_graphs():
    """Gives a list, which after the block holds the graph of each function that ran in it."""
    graphs = []
    context.enable_graph_collection()
    try:
        yield graphs
        ran = context.export_run_metadata().function_graphs
        graphs += (each.post_optimization_graph for each in ran)
    finally:
        context.disable_graph_collection()


def uses_of_variables(graph):
    """Each (read, write) of one variable, with whether the graph says which comes first."""
    nodes = {node.name: node for node in graph.node}
    inputs = {
        name: {each.lstrip("^").split(":")[0] for each in node.input}
        for name, node in nodes.items()
        if node.op != "NextIteration"  # It would close a loop.
    }
    bit = {name: 1 << number for number, name in enumerate(nodes)}
    before = defaultdict(int)
    reads, writes = defaultdict(list), defaultdict(list)
    for name in graphlib.TopologicalSorter(inputs).static_order():
        for each in inputs.get(name, ()):
            before[name] |= before[each] | bit[each]
        node = nodes[name]
        if node.op in ("ReadVariableOp", "ResourceGather"):
            reads[node.input[0]].append(name)
        elif node.op.startswith(("Assign", "ResourceScatter")):
            writes[node.input[0]].append(name)
    return {
        (read, write): bool(before[write] & bit[read] or before[read] & bit[write])
        for variable in writes
        for write in writes[variable]
        for read in reads[variable]
    }


def assert_no_races(graphs):
    """A read that may come before or after an update makes a rare step differ from the rest."""
    uses = [use for graph in graphs for use in uses_of_variables(graph).items()]
    races = [pair for pair, is_ordered in uses if not is_ordered]
    assert uses and not races, races
