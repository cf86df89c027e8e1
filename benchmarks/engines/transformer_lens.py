import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge


class Adapter:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.model = TransformerBridge.boot_transformers(model, device="cpu")
        self.model.enable_compatibility_mode(no_processing=True)

    def generate(self, prompts, tokens: int) -> None:
        self.model(torch.tensor(prompts))  # only to warm up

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
