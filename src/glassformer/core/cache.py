"""The KV cache: the keys and values that later positions need of earlier ones."""

from .ops import LayerCache, Ops


class KVCache:
    """One sequence's keys and values, layer by layer. The caller owns it; the model keeps nothing.

    A `transient` cache serves a single pass, so it holds only the layer in use.
    """

    def __init__(self, capacity: int, *, transient: bool = False) -> None:
        self.capacity, self.transient = capacity, transient
        self._layers: dict[int, LayerCache] = {}
        self._shape = 0, 0  # heads and d_head
        # Another cache, and how many of its positions begin this one. They are copied on first use.
        self.prefix: tuple[KVCache, int] | None = None

    def end_pass(self) -> None:
        """Let go of the other cache, which has been copied, and of what no later pass will read."""
        self.prefix = None
        if self.transient:
            self._layers.clear()

    def __getitem__(self, layer: int) -> LayerCache:
        return self._layers[layer]

    def copy_from(self, other: "KVCache", length: int, same: int, ops: Ops) -> None:
        """Take another's first positions, of which this one already has the first `same`."""
        for layer, cache in other._layers.items():
            ops.copy_cache(self.layer(layer, ops, *other._shape), cache, length, same)

    def layer(self, layer: int, ops: Ops, heads: int, d_head: int) -> LayerCache:
        cache = self._layers.get(layer)
        if cache is None:
            if self.transient:
                self._layers.clear()
            self._shape = heads, d_head
            cache = self._layers[layer] = ops.new_cache(heads, d_head, self.capacity)
            if self.prefix:
                parent, length = self.prefix
                ops.copy_cache(cache, parent.layer(layer, ops, heads, d_head), length)
        return cache
