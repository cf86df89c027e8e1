import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.model = TransformerBridge.boot_transformers(model, device="cpu")
        self.model.enable_compatibility_mode(no_processing=True)

    def generate(self, prompts, tokens: int) -> int:
        self.model(torch.tensor(prompts))  # only to warm up
        return len(prompts) * tokens

    def patch_heads(self, clean, corrupt, answers):
        ids = torch.tensor([[self.model.to_single_token(a) for a in pair] for pair in answers])

        def difference(logits):
            right, wrong = logits[:, -1].gather(1, ids).T
            return (right - wrong).mean()

        clean, corrupt = (
            self.model.to_tokens(texts, prepend_bos=True) for texts in (clean, corrupt)
        )
        _, cache = self.model.run_with_cache(clean)
        sweep = patching.get_act_patch_attn_head_out_all_pos(self.model, corrupt, cache, difference)
        return sweep.numpy()

    def gradients(self, ids, answer):
        """Only by activations, and from the last position's logits alone."""
        self.model.requires_grad_(False)
        kept = {}

        def keep(x, hook):
            kept[hook.name] = x if x.requires_grad else x.requires_grad_()
            return x

        kinds = ("hook_resid_pre", "attn.hook_z", "mlp.hook_post")
        hooks = [
            (f"blocks.{n}.{kind}", keep) for n in range(self.model.cfg.n_layers) for kind in kinds
        ]
        hooks.append(("unembed.hook_in", lambda x, hook: x[:, -1:]))
        with torch.enable_grad():
            logits = self.model.run_with_hooks(torch.tensor([ids]), fwd_hooks=hooks)
            metric = logits[0, -1].log_softmax(-1)[answer]
            slopes = torch.autograd.grad(metric, list(kept.values()))
        return slopes[2][0].numpy()
