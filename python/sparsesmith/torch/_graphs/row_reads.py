"""Whether traced passes read deferred tables only through layers that catch their rows up."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .._core import deferral, kept_gradients
from .._core.eager import are_same
from .._nnue import composed_transformer


class RowReads:
    """It knows the graph's inputs by their positions."""

    def __init__(self, graph: Any) -> None:
        positions = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
        self._layers: list[list[int]] = []
        self._others: set[int] = set()
        # The compiler names an input after the expression that gives it, such as `table.grad`.
        self._may_read_gradients = any("grad" in node.name for node in positions)
        for node in graph.nodes:
            tables, rest = composed_transformer.tables_in_call(node.target, node.args)
            if tables and all(table in positions for table in tables):
                self._layers.append([positions[table] for table in tables])
            else:
                rest = node.all_input_nodes
            self._others |= {
                positions[given] for given in node.all_input_nodes if given in positions and given in rest
            }

    def __bool__(self) -> bool:
        return bool(self._layers)

    def inputs(self, find: Callable[[], Sequence[Tensor] | None]) -> Sequence[Tensor] | None:
        """Gives what `find` does, unless a replay on those tensors could read a row that is behind."""
        if self._may_read_gradients:
            kept_gradients.finish_steps()
        if not (self._layers and deferral.process.behind):
            return find()
        with deferral.lock:
            behind = deferral.process.behind
            try:
                for tables in behind:
                    tables.traps.show_plain_classes(True)
                inputs = find()
            finally:
                for tables in behind:
                    tables.traps.show_plain_classes(False)
            return inputs if inputs is not None and all([self._suits(t, inputs) for t in behind]) else None

    def _suits(self, tables: deferral.DeferredTables, inputs: Sequence[Tensor]) -> bool:
        trapped = {i for i, tensor in enumerate(inputs) if hasattr(tensor, tables.traps.name)}
        return trapped.isdisjoint(self._others) and all(
            [
                trapped.isdisjoint(layer) or are_same(tables.weights, [inputs[i] for i in layer])
                for layer in self._layers
            ]
        )

    def note(self, inputs: Sequence[Tensor]) -> None:
        """Offers the layers' tables to the next step."""
        for layer in self._layers if deferral.process.scopes else ():
            deferral.note_reading([inputs[i] for i in layer])
