"""Top examples for every neuron, from text that the model samples itself, a step at a time."""

from ..engine.model import Model, runner_of
from ..lens.circuits.baselines import samples
from ..lens.features.examples import TopExamples
from ..lens.features.harvesting import ExampleKeeper, Harvester, Window

STEPS = 12
_SAMPLES, _TOKENS = 24, 32  # in each step
_PASSAGES = 4


class OwnExamples:
    """Each step is one request, so the page can show progress, and other requests get their turn."""

    def __init__(self, model: Model, examples: dict[str, TopExamples]) -> None:
        """When it is done, `examples` gains every block's neurons that it lacks."""
        self._model, self._examples = model, examples
        taps = [tap.name for tap in runner_of(model).taps("*.mlp.post") if tap.name not in examples]
        self._keepers = {tap: ExampleKeeper(Harvester(model, tap, {}), _PASSAGES) for tap in taps}
        self._done = 0

    def step(self) -> dict[str, int]:
        if self._keepers:
            drawn = samples(self._model, _SAMPLES, _TOKENS, 1 + self._done, list(self._keepers))
            for number, (ids, trace) in enumerate(drawn, self._done * _SAMPLES):
                assert trace is not None
                for tap, keeper in self._keepers.items():
                    keeper.add(Window(number, 0, ids[1:-1], trace[tap][1:]))
            self._done += 1
        if self._done == STEPS or not self._keepers:
            self._examples.update({tap: keeper.examples() for tap, keeper in self._keepers.items()})
            self._keepers, self._done = {}, STEPS
        return {"done": self._done, "total": STEPS}
