"""A loaded model: everything that a user can ask of it."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from ..core.capabilities import require_support
from ..core.edits import Edit, EditsOfEach, Positions, edits_of_each, frozen, may_mix_positions
from ..core.marks import EncodedPrompt
from ..core.naming import NamedWeights
from ..core.taps import Tap
from ..core.weights import Floats
from ..support import checks
from ..support.errors import InputError
from ..support.foreign import as_python
from ..support.lazy import lazy
from ..tokenizers.chat_template import Message
from .decoding.beams import BeamOptions, BeamRules, Search, beam_search
from .decoding.generation import (
    DecodeRequest,
    Generation,
    GenerationOptions,
    PrefixCache,
    generate,
    make_piece,
)
from .decoding.generation_config import Constraints, with_defaults
from .decoding.sampling import SamplingOptions, checked_sampling
from .prompts.reader import Prompt, PromptOptions, PromptReader, about_prompt
from .results import Completion, Distribution, Logits, Piece, Scores
from .running.batching import batches
from .running.memory import check_fits
from .running.passes import all_logits, token_logprobs
from .running.runner import Runner
from .running.sequences import TokenSequence
from .sae.attaching import AttachedSae, with_sae
from .sae.autoencoder import Sae
from .traces.recording import Reloadable, positions_in, side_of, trace_of, traces, with_keys
from .traces.trace import Trace
from .unembedding import unembed
from .weight_edits import Checkpoint, checked_changes, with_checkpoint

Taps = str | Iterable[str]

_NOT_WITH_BEAMS = ("temperature", "top_k", "top_p", "min_p", "stop", "ignore_eos", "slide", "taps")


class PassOptions(PromptOptions, total=False):
    edits: EditsOfEach


class NextOptions(PassOptions, SamplingOptions, total=False):
    pass


class GenerateOptions(NextOptions, GenerationOptions, BeamOptions, total=False):
    taps: Taps  # to record, in the completion's trace


class Model:
    """A language model, from `load`. It keeps no state between calls, so threads can share it.

    A prompt is a str or a list of token ids; for an encoder-decoder model, a source's text or a
    `Seq2Seq`. A masked model predicts at the prompt's [MASK]. Every method that takes a prompt also
    takes these keywords.

    Keyword Args:
        edits: Changes to taps. For several prompts, also a function from a prompt's index to edits.
        bos: Put the start token first. Default: if the model's tokenizer does, or an attached SAE
            was trained with it. An empty prompt always starts from it.
        special: Read the name of a special token in a text as that token. Default: True.
        truncate: Keep the end of a prompt that is longer than the context. Default: False.
    """

    def __init__(
        self,
        name: str,
        revision: str | None,
        runner: Runner,
        reader: PromptReader,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.name, self.revision = name, revision
        self.config, self.tokenizer = runner.config, reader.tokenizer
        self.backend, self.precision = runner.ops.name, runner.ops.precision
        self.threads = runner.ops.threads
        self._runner, self._reader = runner, reader
        self._checkpoint = checkpoint
        self._saes: Mapping[str, AttachedSae] = {}
        self._origin: Reloadable | None = None
        self._recipe: tuple[Any, ...] = ()  # for a derived model, the call that makes it again

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the way to load the model again, not its weights."""
        if self._recipe:
            return self._recipe
        if self._origin is None:
            raise InputError(f"{self!r} was not loaded from files, so it cannot be pickled.")
        return self._origin.load, ()

    def __copy__(self) -> "Model":
        return self  # it never changes

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def __repr__(self) -> str:
        fits = "".join(
            f"; {tap} explains {attached.variance_explained:.0%}"
            for tap, attached in self._saes.items()
        )
        return (
            f"<Model {self.name}: {self.backend}, {self.precision}, {self.threads} threads{fits}>"
        )

    @property
    def taps(self) -> Mapping[str, Tap]:
        """Every value that can be read or edited, by name, in the order of the forward pass."""
        return MappingProxyType(self._runner.architecture.taps)

    @lazy
    def weights(self) -> Mapping[str, Floats]:
        """The checkpoint's weights by name, such as "W_E" or "blocks.0.attn.W_Q"."""
        return NamedWeights(self._runner.architecture.weights)

    @property
    def saes(self) -> Mapping[str, AttachedSae]:
        """Each attached sparse autoencoder, by the tap of its features."""
        return MappingProxyType(self._saes)

    def with_weights(self, changes: Mapping[str, ArrayLike]) -> "Model":
        """A new model with the named `weights` replaced. It shares the rest with this one."""
        checked = checked_changes(changes, self.weights)
        for name in checked.keys() & {"W_E", "W_U"}:
            require_support(self.config, f"with_weights({name})")
        checkpoint = self._require_checkpoint().changed(checked)
        runner = with_checkpoint(self._runner, checkpoint)
        name = f"{self.name.removesuffix(' (edited)')} (edited)"
        model = self._derived(name, runner, Model.with_weights, (self, checked))
        model._checkpoint = checkpoint
        return model

    def with_sae(self, sae: Sae, error: bool = True, check_fit: bool = True) -> "Model":
        """A new model that has the tap `<site>.sae.acts`, [pos, feature].

        With `error`, the reconstruction error is added back, so logits change only if features are
        edited. Without it, the model continues from the reconstruction. With `check_fit`, an SAE
        that explains under 20% of the variance on a short English text is refused.
        """
        require_support(self.config, "with_sae")
        runner, attached = with_sae(self._runner, self._reader, sae, error, check_fit)
        arguments = (self, sae, error, check_fit)
        model = self._derived(f"{self.name} + SAE", runner, Model.with_sae, arguments)
        model._saes = {**self._saes, attached.tap: attached}
        if sae.expects_start and self._reader.bos is None:
            model._reader = replace(self._reader, bos=True)
        return model

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `weights`, in float32, to a new folder that `load` and transformers both read."""
        if not all(attached.error for attached in self._saes.values()):
            raise InputError("A folder cannot hold an SAE, and this model's answers depend on one.")
        self._require_checkpoint().save(folder)

    def unembed(self, vectors: ArrayLike, *, linear: bool = False) -> Logits:
        """The logits of residual vectors, [..., d_model], through the final norm and unembedding.

        `linear` keeps only the norm's centring and gain, and no soft cap. That is what a direction
        adds to the logits, up to a positive factor.
        """
        if linear:
            require_support(self.config, "unembed(linear=True)")
        return Logits(unembed(self._runner, vectors, linear), self.tokenizer)

    def logits(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Floats:
        """Each position's score for every token that could follow it: [pos, vocab]."""
        checks.keywords(options, PassOptions)
        return all_logits(self._runner, self._reader.read(prompt, options), _edits_in(options)(0))

    def next(self, prompt: Prompt, **options: Unpack[NextOptions]) -> Distribution:
        """The next token's distribution: the model's own, unless these reshape it, in this order.

        Keyword Args:
            repetition_penalty: Above 1, lowers the logits of the tokens seen so far.
            logit_bias: A mapping from ids to numbers, which are added to those logits.
            temperature: Divides the logits. 0 takes the best token.
            top_k: Keeps the k best tokens, and any tied with the last. 0 keeps all.
            top_p: Keeps the fewest best tokens whose probabilities reach p.
            min_p: Drops tokens below p times the best token's probability.
        """
        return self.next_many([prompt], **options)[0]

    def next_many(
        self, prompts: Iterable[Prompt], **options: Unpack[NextOptions]
    ) -> list[Distribution]:
        """`next` for each prompt, in batches."""
        checks.keywords(options, NextOptions)
        runner, sampling = self._runner, checked_sampling(self._reader, options)
        sequences = self._sequences(self._reader.read_many(prompts, options), _edits_in(options))
        distributions = []
        for batch in batches(sequences, attrgetter("rows")):
            predictions = runner.predict(batch, [1] * len(batch))
            for sequence, prediction in zip(batch, predictions, strict=True):
                logits = prediction.checked(sequence.edits).logits
                real = logits[: self.tokenizer.vocab_size]
                probs = sampling.probabilities(real, sequence.ids, runner.ops)
                probs = np.pad(probs, (0, len(logits) - len(real)))
                distributions.append(Distribution(probs, self.tokenizer))
        return distributions

    def score(self, prompt: Prompt, **options: Unpack[PassOptions]) -> Scores:
        """The log-probability of each token that has something before it."""
        return self.score_many([prompt], **options)[0]

    def score_many(self, prompts: Iterable[Prompt], **options: Unpack[PassOptions]) -> list[Scores]:
        """`score` for each prompt, in batches."""
        checks.keywords(options, PassOptions)
        require_support(self.config, "score")
        texts = self._reader.read_many(prompts, options)
        if any(prompt.ids == self._reader.decoder_prefix for prompt in texts):
            raise InputError(
                "An encoder-decoder model scores a target, given a source, and this prompt has no "
                "target. Pass gf.Seq2Seq(source, target)."
            )
        sequences = self._sequences(texts, _edits_in(options))
        return [
            Scores(list(prompt.ids), logprobs, self.tokenizer)
            for prompt, logprobs in zip(texts, token_logprobs(self._runner, sequences), strict=True)
        ]

    def trace(
        self,
        prompt: Prompt,
        taps: Taps | None = None,
        *,
        pos: Positions = None,
        key: Positions = None,
        **options: Unpack[PassOptions],
    ) -> Trace:
        """Run the model and keep the taps that names or `*` patterns select.

        Args:
            taps: By default, all but the few that must be named, such as `attn.result`.
            pos: The positions to keep. No axis is dropped.
            key: The keys to keep in scores and patterns.
        """
        return self.trace_many([prompt], taps, pos=pos, key=key, **options)[0]

    def trace_many(
        self,
        prompts: Iterable[Prompt],
        taps: Taps | None = None,
        *,
        pos: Positions = None,
        key: Positions = None,
        **options: Unpack[PassOptions],
    ) -> list[Trace]:
        """`trace` for each prompt, in batches."""
        checks.keywords(options, PassOptions)
        record = self._runner.taps("*" if taps is None else taps)
        texts = self._reader.read_many(prompts, options)
        edits = _edits_in(options)
        sequences = self._sequences(texts, lambda index: frozen(edits(index)), record, pos)
        keys = []
        if key is not None:
            keys = [positions_in(side_of(ids, record, keys=True), key, "key") for ids in texts]
        hooks = [sequence.hooks for sequence in sequences if sequence.hooks]
        lengths = [prompt.rows for prompt in texts]
        share = sum(len(own.rows or ()) for own in hooks) / max(1, sum(lengths))
        applied = list({tap for own in hooks for tap in own.applied})
        check_fits(self.config, record, lengths, applied, share or 1.0)
        made = (
            trace
            for batch in batches(sequences, attrgetter("rows"))
            for trace in traces(self, batch)
        )
        return list(map(with_keys, made, keys) if keys else made)

    def generate(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Completion:
        """Continue the prompt. It takes the keywords of `next` too.

        A decoder-only model samples. An encoder-decoder searches as its checkpoint's
        generation_config.json says, up to that length, unless `temperature` or a filter is given.

        Keyword Args:
            max_tokens: The most tokens to add. Default for a decoder-only model: 40.
            presence_penalty: Subtracted once from the logit of each token generated so far.
            frequency_penalty: Subtracted once for each time that the token was generated.
            seed: The same seed gives the same text, alone or in any batch.
            stop: A string or several. The text ends before the first, even across tokens.
            ignore_eos: Continue past the end-of-text token. Default: False.
            cache: False recomputes every step without the KV cache, with the same result. So does an
                `Apply` edit, unless it is `per_position`.
            slide: When the context is full, drop its older half and continue. Default: False.
            taps: Taps to record in the completion's `trace`.
            beams: Search for the likeliest text with this many beams, and do not sample. 1 is greedy.
                The checkpoint's forced and banned tokens hold.
            length_penalty: With beams, a text's log-probability is divided by its length to this power.
            early_stopping: With beams, True stops once that many texts have ended, False once no beam
                seems able to beat them, and "never" once none can.
        """
        return self.generate_many([prompt], **options)[0]

    def stream(self, prompt: Prompt, **options: Unpack[GenerateOptions]) -> Iterator[Piece]:
        """`generate`, one token at a time. The pieces join to the same text.

        A beam search knows its text only at the end, and gives it as one piece.
        """
        return self._stream(prompt, self._with_defaults(options))

    def chat_prompt(
        self,
        messages: Iterable[Message],
        *,
        reply: bool = True,
        continue_final_message: bool = False,
        **template_arguments: Any,
    ) -> list[int]:
        """The ids that the model's chat template makes of [{"role": ..., "content": ...}, ...].

        With `reply`, they end where the assistant's answer is to begin. With
        `continue_final_message`, they end inside the last message, which the model goes on with.
        Other keywords go to the template, such as Qwen3's `enable_thinking=False`.
        """
        template = self._reader.require_chat()
        ids = template.encode(
            messages, reply=reply, continued=continue_final_message, arguments=template_arguments
        )
        for name in template_arguments:
            if name not in template.variables:
                raise InputError(f"This model's chat template does not use {name}. Leave it out.")
        return ids

    def generate_many(
        self, prompts: Iterable[Prompt], *, batch_size: int = 32, **options: Unpack[GenerateOptions]
    ) -> list[Completion]:
        """`generate` for each prompt, with up to `batch_size` running at once.

        Repeats of a prompt are separate samples, and share one pass over it.
        """
        batch_size = checks.whole("batch_size", batch_size, 1)
        options = self._with_defaults(options)
        if options.get("beams") is not None:
            searches = self._searches(prompts, options)
            return [
                search.completion() for search in beam_search(self._runner, searches, batch_size)
            ]
        requests = self._requests(prompts, options, is_streamed=False)
        for _ in generate(self._runner, requests, batch_size):
            pass
        return [request.completion for request in requests if request.completion]

    def _stream(
        self,
        prompt: Prompt,
        options: GenerateOptions,
        prefix: PrefixCache | None = None,
        is_continued: bool = False,
    ) -> Iterator[Piece]:
        if options.get("beams") is not None:
            if prefix:
                raise InputError("A chat samples its replies, so it takes no beams.")
            (search,) = beam_search(self._runner, self._searches([prompt], options), 1)
            found = search.completion()
            return iter([make_piece(found.text, found.ids, found.logprobs, found)])
        (request,) = self._requests([prompt], options, prefix, is_continued)
        if request.completion:
            return iter([make_piece("", [], [], request.completion)])
        return generate(self._runner, [request], 1)

    def _with_defaults(self, options: GenerateOptions) -> GenerateOptions:
        checks.keywords(options, GenerateOptions)
        require_support(self.config, "generate")
        reader, own = self._reader, self._reader.search_settings
        if not reader.decoder_prefix and options.get("beams") is None:
            return options
        longest = Generation.max_tokens
        if reader.decoder_prefix:
            longest = own.size("max_length", self.config.context) - len(reader.decoder_prefix)
        chosen = with_defaults(options, own, samples=False, forced=len(reader.decoder_prefix[1:]))
        return cast("GenerateOptions", {"max_tokens": longest} | chosen)

    def _searches(self, prompts: Iterable[Prompt], options: GenerateOptions) -> list[Search]:
        unusable = [name for name in _NOT_WITH_BEAMS if options.get(name)]
        if unusable or options.get("cache") is False:
            raise InputError(
                f"beams cannot go with {(unusable or ['cache=False'])[0]}. To decode without them, "
                "give no beams, and a temperature such as 0."
            )
        reader, edits = self._reader, _edits_in(options)
        rules = BeamRules.of(reader, reader.search_settings, options)
        texts = reader.read_many(prompts, options)
        searches = []
        for index, ids in enumerate(texts):
            with about_prompt(index, len(texts)):
                searches.append(Search(self._runner, reader, ids, frozen(edits(index)), rules))
        return searches

    def _requests(
        self,
        prompts: Iterable[Prompt],
        options: GenerateOptions,
        earlier: PrefixCache | None = None,
        is_continued: bool = False,
        is_streamed: bool = True,
    ) -> list[DecodeRequest]:
        if searching := [name for name in ("length_penalty", "early_stopping") if name in options]:
            raise InputError(f"{searching[0]} has an effect only with beams.")
        runner = self._runner
        reader = self._reader
        edits = _edits_in(options)
        chosen = checks.only(options, GenerationOptions)
        chosen |= {"is_reply": earlier is not None, "is_continued": is_continued}
        if earlier or reader.decoder_prefix:
            chosen["constraints"] = Constraints.of(reader.search_settings, reader.special_ids.ends)
        settings = Generation(checked_sampling(reader, options), **chosen, is_streamed=is_streamed)
        record = runner.taps(taps) if (taps := as_python(options.get("taps"))) else []
        texts = reader.read_many(prompts, options)
        reaches = [settings.reach(len(ids), self.config.context) for ids in texts]
        lengths = [reach + len(ids.source) for reach, ids in zip(reaches, texts, strict=True)]
        check_fits(self.config, record, lengths)
        samples = Counter[tuple[int, ...]]()
        prefixes = defaultdict[tuple[int, ...], PrefixCache](PrefixCache)
        make_trace = partial(trace_of, self) if record else None
        requests = []
        for index, (text, reach) in enumerate(zip(texts, reaches, strict=True)):
            ids = (*text.source, -1, *text.ids)
            with about_prompt(index, len(texts)):
                own = frozen(edits(index))
                keeps_cache = settings.cache and not may_mix_positions(own)
                sequence = runner.sequence(text, own, record, reach=reach, keep_cache=keeps_cache)
            if settings.slide and (record or sequence.depends_on_position):
                raise InputError(
                    "slide moves positions, so it cannot go with taps or edits of them."
                )
            prefix = None
            has_own_edits = sequence.edits and (
                callable(options.get("edits")) or text.marks or text.source_marks
            )
            is_shared = settings.cache and sequence.is_causal and not sequence.is_observed
            if is_shared and not has_own_edits:
                prefix = earlier if earlier and not sequence.depends_on_position else prefixes[ids]
            requests.append(
                DecodeRequest(runner, reader, sequence, settings, samples[ids], prefix, make_trace)
            )
            samples[ids] += 1
        return requests

    def _sequences(
        self,
        texts: Sequence[EncodedPrompt],
        edits: Callable[[int], Sequence[Edit]],
        record: Sequence[Tap] = (),
        pos: Positions = None,
    ) -> list[TokenSequence]:
        """A sequence for each prompt. All are checked before any is run."""
        sequences = []
        for index, ids in enumerate(texts):
            with about_prompt(index, len(texts)):
                rows = None if pos is None else positions_in(side_of(ids, record), pos)
                sequences.append(self._runner.sequence(ids, edits(index), record, rows=rows))
        return sequences

    def _derived(self, name: str, runner: Runner, *recipe: Any) -> "Model":
        """A changed model. It has no revision, as it no longer matches the hub's commit."""
        model = Model(name, None, runner, self._reader, self._checkpoint)
        model._saes, model._recipe = self._saes, recipe
        return model

    def _require_checkpoint(self) -> Checkpoint:
        if self._checkpoint is None:
            raise InputError(f"{self!r} has no fixed weights to change or save.")
        return self._checkpoint


def _edits_in(options: PassOptions) -> Callable[[int], tuple[Edit, ...]]:
    return edits_of_each(options.get("edits"))


# The packages above the engine reach a model's insides through these, and in no other way.


def runner_of(model: Model) -> Runner:
    return model._runner


def reader_of(model: Model) -> PromptReader:
    return model._reader
