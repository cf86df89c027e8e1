"""A sparse autoencoder or a transcoder, in one form whichever package saved it."""

from dataclasses import dataclass
from typing import Literal

from ...core.weights import Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sae:
    """A sparse autoencoder or transcoder, as `load_sae` returns it for `Model.with_sae`."""

    name: str
    site: str  # the tap that it reconstructs
    source: str  # the tap that it reads, which for a transcoder is an earlier one
    W_enc: Floats  # [width, feature]
    b_enc: Floats
    W_dec: Floats  # [feature, width]
    b_dec: Floats
    b_in: Floats | None = None  # subtracted from the input first
    W_skip: Floats | None = None  # [width, width], from the input straight to the output
    k: int | None = None  # top-k: only the k largest features stay active
    threshold: Floats | None = None  # JumpReLU: a threshold for each feature
    centred: bool = False  # whether it expects each row less its mean
    is_before_norm: bool = False  # whether its site is a sublayer's own output, before any norm
    # Applied to each row of the input, and undone on the output.
    normalization: Literal["layer_norm", "constant_norm_rescale"] | None = None
    expects_start: bool = False  # whether it was trained on texts that begin with the start token

    def __repr__(self) -> str:
        place = self.site if self.source == self.site else f"{self.source} to {self.site}"
        centred = ", centred" if self.centred else ""
        return f"<Sae of {len(self.b_enc):,} features, {place}{centred}>"
