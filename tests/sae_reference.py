"""Tiny SAEs with random weights, saved and run by their own packages: python -m tests.sae_reference

It needs sae-lens and eai-sparsify. Each folder gets `expected.safetensors`: an input, its features
and the output.
"""

import shutil
from pathlib import Path

FOLDER = Path(__file__).parent / "recorded" / "saes"
WIDTH, FEATURES = 36, 48  # the tiny GPT-2's


def saelens():
    import sae_lens as s
    from sae_lens.saes.sae import SAEMetadata

    stream = {"hook_name": "blocks.1.hook_resid_pre"}
    mlp = {"hook_name": "blocks.1.ln2.hook_normalized", "hook_name_out": "blocks.1.hook_mlp_out"}
    transcoding = {"d_out": WIDTH, "apply_b_dec_to_input": False}
    kinds = {
        "standard": ("StandardSAE", {}, stream),
        "heads": (
            "StandardSAE",
            {"apply_b_dec_to_input": False},
            {"hook_name": "blocks.1.attn.hook_z"},
        ),
        "topk": ("TopKSAE", {"k": 5, "rescale_acts_by_decoder_norm": True}, stream),
        "jumprelu": ("JumpReLUSAE", {}, stream),
        "transcoder": ("JumpReLUSkipTranscoder", transcoding, mlp),
        **{
            kind: ("StandardSAE", {"normalize_activations": kind}, stream)
            for kind in ("layer_norm", "constant_norm_rescale")
        },
    }
    for name, (kind, settings, hooks) in kinds.items():
        config = getattr(s, f"{kind}Config")(
            WIDTH, FEATURES, metadata=SAEMetadata(**hooks), **settings
        )
        sae = getattr(s, kind)(config)
        x = randomized(sae)
        sae.save_model(FOLDER / name)
        yield name, x, sae.encode(x), sae(x)


def sparsify():
    from sparsify import SparseCoder, SparseCoderConfig

    for name, more in {"h.1": {}, "h.1.mlp": {"transcode": True, "skip_connection": True}}.items():
        sae = SparseCoder(WIDTH, SparseCoderConfig(num_latents=FEATURES, k=5, **more))
        x = randomized(sae)
        sae.save_to_disk(FOLDER / name)
        values, indices, _ = sae.encode(x)
        yield name, x, x.new_zeros(len(x), FEATURES).scatter(1, indices, values), sae(x).sae_out


def randomized(sae):
    import torch

    for parameter in sae.parameters():
        parameter.normal_(0, 0.3)
    return torch.randn(6, WIDTH)


if __name__ == "__main__":
    import torch
    from safetensors.torch import save_file

    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, x, acts, out in (*saelens(), *sparsify()):
            save_file({"x": x, "acts": acts, "out": out}, FOLDER / name / "expected.safetensors")
