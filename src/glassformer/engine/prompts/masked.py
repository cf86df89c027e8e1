"""The prompts of a masked model: a text between two special tokens, with masks for its blanks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.marks import MASK, EncodedPrompt
from ...support.errors import InputError
from ...tokenizers.tokenizer import Token
from .blanks import BLANK
from .marked import MarkedText, place_marks
from .reader import Prompt, PromptOptions, PromptReader, given_ids


@dataclass(frozen=True, kw_only=True)
class MaskedReader(PromptReader):
    mask: int
    first: int  # BERT's [CLS]
    last: int  # and its [SEP]

    def read(self, prompt: Prompt, options: PromptOptions | None = None) -> EncodedPrompt:
        options = options or {}
        is_read = isinstance(prompt, EncodedPrompt)
        if not is_read and (options.get("bos") is False or options.get("truncate")):
            raise InputError("A masked model reads a whole text, so bos and truncate do not apply.")
        if isinstance(prompt, str):
            self.refuse_far_too_long(prompt)
            tokens = self._tokens(prompt, options.get("special", True))
            if tokens and tokens[-1].id == self.mask:
                raise InputError(
                    "Nothing follows the blank, so the model would expect punctuation there. End the "
                    "sentence, as in 'The cat chased the ___.' To ask for the text's last token, put "
                    f"{self.tokenizer.token_text(self.last)} after the blank."
                )
            ids = [token.id for token in tokens]
        else:
            ids = given_ids(prompt)
        ids = self.checked(ids)
        before = [] if ids[:1] == [self.first] else [self.first]
        ids, after = before + ids, [] if ids[-1:] == [self.last] else [self.last]
        if (length := len(ids) + len(after)) > self.config.context:
            raise self._too_long(f"{length:,} tokens", str(length))
        marks = {}
        if isinstance(prompt, MarkedText | EncodedPrompt) and prompt.marks:
            spelled = (prompt, tokens) if isinstance(prompt, str) else self.spelled(ids)
            marks = dict(place_marks(prompt.marks, ids, len(before), *spelled, after).marks)
        if masks := tuple(position for position, token in enumerate(ids) if token == self.mask):
            marks[MASK] = masks if len(masks) > 1 else masks[0]
        return EncodedPrompt((*ids, *after), marks)

    def masking(self, ids: Sequence[int], start: int, stop: int) -> EncodedPrompt:
        """A whole prompt that has masks for these of the ids, and is read out at the first mask."""
        masked = [self.first, *ids[:start], *[self.mask] * (stop - start), *ids[stop:], self.last]
        return EncodedPrompt(tuple(masked), {MASK: start + 1})

    def _tokens(self, text: str, special: bool) -> list[Token]:
        """A mask stands for a word with the space before it."""
        tokens, done = list[Token](), 0

        def read(piece: str) -> list[Token]:
            # SentencePiece would put a lone space between a mask and the punctuation that follows it.
            goes_on = done and piece[:1].strip()
            tokenizer = self.tokenizer._continuing if goes_on else self.tokenizer
            found = tokenizer.tokens(piece, special=special)
            return [replace(t, start=t.start + done, end=t.end + done) for t in found]

        for blank in BLANK.finditer(text):
            tokens += read(text[done : blank.start()].rstrip())
            tokens.append(Token(self.mask, self.tokenizer.token_bytes(self.mask), *blank.span()))
            done = blank.end()
        return tokens + read(text[done:])
