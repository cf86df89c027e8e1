"""The key/value cache: what later positions need to know of earlier ones."""

from .ops import Memory, Ops


class Cache:
    """One sequence's keys and values, layer by layer. The caller owns it; the model keeps nothing.

    A `transient` cache serves a single pass, so it holds only the layer in use.
    """

    def __init__(self, capacity: int, *, transient: bool = False) -> None:
        self.capacity = capacity
        self._transient = transient
        self._layers: dict[int, Memory] = {}
        self._prefix: tuple[Cache, int] | None = None

    def fork(self, length: int, capacity: int, *, transient: bool = False) -> "Cache":
        """A cache that starts from this one's first positions. Layers are copied on first use."""
        child = Cache(capacity, transient=transient)
        child._prefix = (self, length) if length else None
        return child

    def detach(self) -> None:
        """Let go of the cache that this was forked from, once a whole pass has copied from it."""
        self._prefix = None

    def memory(self, layer: int, ops: Ops, heads: int, d_head: int) -> Memory:
        memory = self._layers.get(layer)
        if memory is None:
            if self._transient:
                self._layers.clear()
            memory = self._layers[layer] = ops.new_memory(heads, d_head, self.capacity)
            if self._prefix:
                parent, length = self._prefix
                ops.copy_memory(memory, parent.memory(layer, ops, heads, d_head), length)
        return memory
