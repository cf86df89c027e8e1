"""Computes an exercise's numbers from the live model, and judges an answer by them."""

import math
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ... import lens
from ...core.edits import Zero
from ...display.text import percent, visible
from ...engine.decoding.sampling import Sampler
from ...engine.model import reader_of
from ...engine.parameters import parameters
from ...engine.prompts.reader import one_token
from ...lens.answers import lacks_space
from ...lens.circuits.question import Question
from ...support import checks
from ...support.errors import InputError
from ..course.schema import Check, FindCheck, GoalCheck, NumberCheck, PredictCheck, Quantity
from ..models import ModelList
from ..scheduler import Priority
from ..view import RUN, View

# A site's weights and a browser's training round differently from a machine's, by up to about this.
_ROUNDING, _DRIFT = 0.005, 0.03
_FIELDS = {"heads": ("changes",), "prompt": ("prompt", "added"), "run": ("run", "step")}


class Verdict(NamedTuple):
    is_right: bool
    message: str
    is_close: bool = False  # so near the line that another machine might judge otherwise


class Marker:
    """The model on one view."""

    def __init__(self, models: ModelList, view: View, priority: Priority = Priority.LENS) -> None:
        self._view, self._runs = view, models.runs.wanted(view)[:1]
        for run, step in self._runs:
            run.advance(step)
            view = view.model_copy(update={"prompt": view.prompt or run.prompt})
        self._lesson, self._focus = models.of_view(view).lessons[priority].open(view)
        self._model = self._lesson.model

    def value(self, quantity: Quantity) -> float:
        """In per cent, if the quantity is told so."""
        return self._plain_value(quantity) * (100 if quantity.percent else 1)

    def judge(self, check: Check, answer: str) -> Verdict:
        match check:
            case NumberCheck():
                return self._number(check, answer)
            case PredictCheck():
                return self._predict(check, answer)
            case FindCheck(of="word"):
                return self._word(check, answer)
            case FindCheck():
                return self._head(check, answer)
            case GoalCheck():
                return self._goal(check)

    def lacks_space(self, text: str) -> bool:
        """Whether the same word with a leading space is a token, and a far likelier one."""
        logits, token = self._lesson.last_logits, self._token(text)
        with suppress(InputError):
            return lacks_space(logits, token, self._token(f" {text}"))
        return False

    def _plain_value(self, quantity: Quantity) -> float:
        lesson, logits = self._lesson, self._lesson.last_logits
        named = (quantity.token, quantity.rival)
        token, rival = (0 if text is None else self._token(text) for text in named)
        match quantity.of:
            case "tokens":
                return len(lesson.ids)
            case "probability":
                return float(lesson.softmax(logits)[token])
            case "loss":
                return float(np.logaddexp.reduce(logits, dtype=float) - logits[token])
            case "logit":
                return float(logits[token])
            case "lead":
                return float(logits[token] - logits[rival])
            case "chance":
                return float(lesson.chances(self._focus.sampling)[token])
            case "candidates":
                return int((lesson.chances(self._focus.sampling) > 0).sum())
            case "parameters":
                counts = parameters(self._model)
                count = getattr(counts, quantity.part)
                return float(count / counts.total if quantity.percent else count)
            case "tap":
                return self._tap(quantity.tap or "", quantity.at or [])
        return self._accuracy()

    def _token(self, text: str) -> int:
        return one_token(reader_of(self._model), text, "token")

    def _tap(self, name: str, at: list[int]) -> float:
        trace = self._model.trace(self._lesson.ids, name, edits=self._lesson.edits, bos=False)
        values = trace[name]
        if len(at) != values.ndim:
            raise InputError(
                f"at needs a number for each of {name}'s axes: {self._model.taps[name].axes}."
            )
        place = tuple(checks.index("at", *pair) for pair in zip(at, values.shape, strict=True))
        if not math.isfinite(values[place]):
            raise InputError(f"{name} is {values[place]} there.")
        return float(values[place])

    def _accuracy(self) -> float:
        for run, step in self._runs:
            step, edits = run.kept_step(step), self._view.standing_edits()
            scores = run.evaluated(step, edits) if edits else run.kept[step]
            if scores.accuracy is not None:
                return scores.accuracy
        raise InputError(
            'An accuracy needs a view with page = "learn", of a run that copies or sorts.'
        )

    def _number(self, check: NumberCheck, answer: str) -> Verdict:
        value = self.value(check)
        text, readings = re.sub(r"[\s%]", "", answer).replace("−", "-"), []
        for comma in (".", ""):  # which may mark decimals or thousands
            with suppress(ValueError):
                readings.append(float(text.replace(",", comma)))
        given = min(filter(math.isfinite, readings), key=lambda x: abs(x - value), default=None)
        if given is None:
            return Verdict(False, "The answer is a number, such as 12.5.")
        gap = abs(given - value)
        is_close = bool(check.tolerance) and abs(gap - check.tolerance) < _ROUNDING * abs(value)
        if gap <= check.tolerance:
            return Verdict(True, f"The model has {told(value, check)}.", is_close)
        side = "high" if given > value else "low"
        return Verdict(False, f"That is too {side}.", is_close)

    def _predict(self, check: PredictCheck, answer: str) -> Verdict:
        chances = self._lesson.chances(self._focus.sampling)
        if check.of == "drawn":
            top = Sampler(self._focus.seed, 0, self._lesson.ids).draw(chances)
            tied = [top]
        else:
            top = int(chances.argmax())
            tied = np.flatnonzero(chances >= (1 - _ROUNDING) * chances[top]).tolist()
        text = self._model.tokenizer.token_text
        is_alike = [_plain(answer) == _plain(text(token)) for token in (top, *tied)]
        if check.choices and _plain(text(top)) not in map(_plain, check.choices):
            raise InputError(f"The model's answer, {text(top)!r}, is not among the choices.")
        message = f"It is {visible(text(top))}."
        return Verdict(is_alike[0], message, len(tied) > 1 and any(is_alike))

    def _word(self, check: FindCheck, answer: str) -> Verdict:
        lesson, model = self._lesson, self._model
        question = Question.of(
            model, lesson.ids, check.token, {"edits": lesson.edits, "bos": False}
        )
        search = lesson.cached(("words", check.token), question.search)
        turning = [word for word in search.words if word.rival]
        if not turning:
            raise InputError("No word of this prompt turns its answer.")
        for word in turning:
            if _plain(word.token).lower() == _plain(answer).lower():
                return Verdict(True, f"With{word.replacements[0]} there, it favours{word.rival}.")
        return Verdict(False, "Replacing that word did not turn the answer.")

    def _head(self, check: FindCheck, answer: str) -> Verdict:
        config = self._model.config
        named = re.fullmatch(r"\s*(?:head\s*)?(\d{1,4})[.,](\d{1,4})\s*", answer, re.IGNORECASE)
        if not named or int(named[1]) >= config.n_layers or int(named[2]) >= config.n_heads:
            last = f"{config.n_layers - 1}.{config.n_heads - 1}"
            return Verdict(False, f"Name a head by its block and its number, from 0.0 to {last}.")
        score, meaning = self.head_score(check, int(named[1]), int(named[2]))
        message = f"Head {named[1]}.{named[2]} {meaning.format(percent(max(score, 0)))}."
        margin = _DRIFT if self._runs else _ROUNDING
        return Verdict(score >= check.at_least, message, abs(score - check.at_least) < margin)

    def head_score(self, check: FindCheck, layer: int, head: int) -> tuple[float, str]:
        """How well the head fits, and a phrase that says what that share is."""
        lesson, model = self._lesson, self._model
        if check.of == "attends":
            key = checks.index("key", check.key, len(lesson.ids))
            weight = lesson.block(layer)["attn.pattern"][head, self._focus.position, key]
            return float(weight), "gives that token {} of its attention"
        if check.of == "supports":
            token = self._token(check.token or "")
            edits = [*lesson.edits, Zero(f"blocks.{layer}.attn.z", head=head)]
            left = model.next(lesson.ids, edits=edits, bos=False).probs[token]
            whole = lesson.softmax(lesson.last_logits)[token]
            return float(1 - left / whole), "accounts for {} of its probability"
        assert check.of != "word"
        kind, length = check.of, min(20, (model.config.context - 1) // 2)
        scores = lesson.cached(
            kind, lambda: lens.head_scores(model, kind, length=length, samples=2, bos=False)
        )
        meaning = "follows that pattern with {} of its attention, on random text"
        return float(scores[layer, head]), meaning

    def _goal(self, check: GoalCheck) -> Verdict:
        value, scale = self.value(check), 100 if check.percent else 1
        low = -math.inf if check.at_least is None else check.at_least
        high = math.inf if check.at_most is None else check.at_most
        margin = _DRIFT * scale if self._runs else _ROUNDING * max(abs(value), 1)
        is_count = check.of in ("tokens", "candidates")
        is_close = not is_count and min(abs(value - low), abs(value - high)) < margin
        is_met, message = low <= value <= high, f"That gives {told(value, check)}."
        if not is_met:
            changeable = checks.listing([own.replace("_", "-") for own in check.may_change], "and")
            message += f" Only changes to the {changeable} count."
        return Verdict(is_met, message, is_close)


def attempted(check: GoalCheck, start: View, reached: View) -> View | str:
    """The exercise's view with what the student may change, or else what is wrong with her changes."""
    names = [name for own in check.may_change for name in _FIELDS.get(own, (own,))]
    view = start.model_copy(update={name: getattr(reached, name) for name in names})
    if "run" in check.may_change:
        task = start.run.partition(".")[0]
        if reached.model != RUN or not view.run.startswith(f"{task}."):
            return f"This needs a run of the task {task!r}, on the Learn page."
        if check.most_steps is not None and view.step > check.most_steps:
            return f"The model may have had {check.most_steps:,} steps. Drag back along the curve."
    if "heads" in check.may_change:
        if any(
            change.kind != "head" or change.factor or change.baseline is not None
            for change in view.changes
        ):
            return "Only whole heads may be switched off here. Restore the other edits."
        if len(view.changes) > check.most_heads:
            return f"That takes {len(view.changes)} heads, and {check.most_heads} are allowed."
    return view


def told(value: float, quantity: Quantity) -> str:
    number = f"{value:,.0f}" if value == round(value) else f"{value:.2f}"
    return number.replace("-", "−") + ("%" if quantity.percent else "")


def _plain(text: str) -> str:
    """A token as a student may type it: with or without its space, its mark or quotation marks."""
    return text.replace("␣", " ").strip().strip('“”"') or text.strip()
