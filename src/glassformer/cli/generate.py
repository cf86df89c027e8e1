import click

from .. import Completion, InputError, Model, load
from . import options
from .inputs import read_file, read_source, warn_of_trailing_space
from .options import Keywords, flag, option
from .terminal import note, write, write_json

_MOST_TEXTS = 100_000
_FIELDS = ("text", "ids", "logprobs", "finish_reason", "finish_cause")  # in --json

generation = options.group(
    "generation",
    option("--beams", type=int, help="Search for the likeliest text, and do not sample."),
    option(
        "--max-tokens",
        "-n",
        type=int,
        help="The most tokens to add.  [default: 40, or an encoder-decoder's own]",
    ),
    option("--seed", type=int, help="The same seed gives the same text."),
    option("--stop", multiple=True, help="End at this string. Repeatable."),
    option(
        "--presence-penalty", type=float, help="Taken from the logits of tokens generated so far."
    ),
    option("--frequency-penalty", type=float, help="The same, for each time that one was."),
    flag("--ignore-eos", "Go on through the end-of-text token."),
    option("--cache/--no-cache", default=True, help="--no-cache redoes every step from scratch."),
    flag("--slide", "At the context's end, forget its older half and go on."),
)


@click.command("generate")
@options.source
@click.option("--prompts", metavar="FILE", help="Continue each line of a file, in batches.")
@click.option(
    "--samples", type=click.IntRange(1, _MOST_TEXTS), default=1, help="Texts for each prompt."
)
@click.option("--batch-size", type=int, default=32, show_default=True, help="Texts made at once.")
@generation
@options.sampling
@options.prompt_options
@options.loading
@click.option("--echo/--no-echo", default=True, help="Print the prompt before its continuation.")
@options.as_json
def command(
    source: Keywords,
    prompts: str | None,
    samples: int,
    batch_size: int,
    generation: Keywords,
    sampling: Keywords,
    prompt_options: Keywords,
    loading: Keywords,
    echo: bool,
    as_json: bool,
) -> None:
    """Continue TEXT, one token at a time."""
    numbered = _read_prompts(source, prompts)
    lines = list(numbered.values())
    if len(lines) * samples > _MOST_TEXTS:
        raise InputError(f"That is {len(lines) * samples:,} texts; the limit is {_MOST_TEXTS:,}.")
    warn_of_trailing_space(*lines)
    model = load(**loading)
    keywords = generation | sampling | prompt_options
    echo = echo and model.config.kind != "encoder-decoder"  # it writes a new text
    texts = [line for line in lines for _ in range(samples)]
    is_streamed = len(texts) == 1 and not as_json
    try:
        if is_streamed:
            completions = [_stream(model, texts[0], keywords, echo)]
        else:
            completions = model.generate_many(texts, batch_size=batch_size, **keywords)
    except InputError as error:
        if error.prompt_index is None:
            raise
        problem = str(error).removeprefix(f"Prompt {error.prompt_index}: ")
        line = list(numbered)[error.prompt_index // samples]
        raise InputError(f"{prompts}, line {line:,}: {problem}" if prompts else problem) from None
    for number, (text, completion) in enumerate(zip(texts, completions, strict=True), 1):
        if as_json:
            write_json({"prompt": text} | {name: getattr(completion, name) for name in _FIELDS})
        elif not is_streamed:
            heading = f"--- {number} ---\n" if len(texts) > 1 else ""
            write(f"{heading}{text if echo else ''}{completion.text}\n")
    if any(completion.finish_cause == "context" for completion in completions):
        note(
            f"Stopped at the end of the model's context, {model.config.context:,} tokens. With "
            "--slide it forgets the older half and goes on."
        )


def _read_prompts(source: Keywords, file: str | None) -> dict[int, str]:
    """The prompts, by line number."""
    if file is None:
        return {1: read_source(**source)}
    if source.keys() - {"encoding"}:
        raise click.UsageError("Give --prompts or a single text, not both.")
    numbered = enumerate(read_file(file, **source).split("\n"), 1)
    lines = {number: line for number, line in numbered if line.strip()}
    if not lines:
        raise InputError(f"{file} has no prompts. Write one on each line.")
    return lines


def _stream(model: Model, prompt: str, keywords: Keywords, echo: bool) -> Completion:
    pieces = model.stream(prompt, **keywords)  # checks everything before anything is printed
    write(prompt if echo else "")
    for piece in pieces:
        write(piece)
    write("\n")
    assert piece.completion is not None
    return piece.completion
