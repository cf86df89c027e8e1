"""What Glassformer raises and warns. Every message names the cause and, if there is one, a way out."""

import warnings


class GlassformerError(Exception):
    """The base of every error that a user can cause."""


class InputError(GlassformerError, ValueError):
    """A prompt, setting, tap, edit or file that cannot be used as given."""

    prompt_index: int | None = None  # if it is about one of several


class MissingNameError(InputError, KeyError):
    """A lookup that failed in one of Glassformer's mappings."""

    __str__ = InputError.__str__  # KeyError's would quote the message


class UnknownKeywordError(InputError, TypeError):
    """A keyword that a function does not take."""


class TooLongError(InputError):
    """A prompt that does not fit the model's context."""

    tokens = ""  # how many it has, such as "1025" or "more than 1024"


class CheckpointError(GlassformerError):
    """A model that cannot be found, read or run."""


class GlassformerWarning(UserWarning):
    """The call continues, but its result may not be what the user expects."""


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has an error of its own for a GPU's memory, and a plain RuntimeError for Apple's."""
    is_torchs = isinstance(error, RuntimeError) and "out of memory" in str(error)
    return isinstance(error, MemoryError) or is_torchs


def warn(message: str) -> None:
    warnings.warn(message, GlassformerWarning, stacklevel=3)
