"""How much work a network is given at once, and how much it keeps, on each kind of device."""

from typing import NamedTuple

import torch


class Sizes(NamedTuple):
    """The first three become the source's attributes of the same names."""

    batch_size: int
    shared_symbols: int
    spare_contexts: int
    pass_tokens: int  # the most in one pass
    pass_bytes: int  # the most that the logits of one pass may take
    softmax_bytes: int  # logits that are normalised together
    logprob_bytes: int  # for the cache of next-token log probabilities
    key_bytes: int  # for the cache of keys and values
    # The unit of these two costs is one token's attention to one key.
    token_cost: int  # of running one token
    gather_cost: int  # of copying one key out of the cache
    few_shapes: bool  # whether to pad passes to round sizes

    def slots(self, slot_bytes: int, positions: int, pass_tokens: int) -> int:
        """How many tokens' keys to keep: always enough for the longest input and two passes."""
        fits = min(self.key_bytes // max(slot_bytes, 1), 16 * self.shared_symbols)
        return max(fits, positions + 2 * pass_tokens)


CPU = Sizes(
    # Twice this looks so far ahead that more contexts are wasted, and makes logits too large for
    # the allocator to reuse their memory. With GPT-2 it takes a tenth more time.
    batch_size=128,
    shared_symbols=4096,
    spare_contexts=8,  # with GPT-2, a pass of 8 tokens takes 1.6 times as long as a pass of one
    pass_tokens=512,
    pass_bytes=256 << 20,
    softmax_bytes=4 << 20,  # so that every sweep but the first finds them in the processor's cache
    logprob_bytes=128 << 20,
    key_bytes=512 << 20,
    token_cost=3000,
    gather_cost=16,
    few_shapes=False,
)


def gpu_sizes(memory: int = 16 << 30) -> Sizes:
    """For a GPU with this many bytes left beside the weights. No GPU has been measured."""
    memory = max(memory, 2 << 30)
    return Sizes(
        batch_size=4096,
        shared_symbols=65536,
        spare_contexts=256,
        pass_tokens=4096 if memory >= 8 << 30 else 1024,
        pass_bytes=memory // 16,
        softmax_bytes=memory // 64,
        logprob_bytes=memory // 16,
        key_bytes=memory // 4,
        token_cost=3000,
        gather_cost=64,
        few_shapes=True,
    )


def sizes_for(model: torch.nn.Module, device: torch.device) -> Sizes:
    if device.type == "cpu":
        return CPU
    weights = sum(weight.nbytes for weight in model.parameters() if weight.device == device)
    if device.type == "cuda":
        return gpu_sizes(torch.cuda.get_device_properties(device).total_memory - weights)
    return gpu_sizes(0)  # the least, since others may share their memory with the host
