"""How much work a network is given at once, and how much it keeps, on each kind of device.

The caches grow on demand up to these sizes. Each prompt has its own, except that the prompts of a
GGUF file share one cache of keys. For benchmarks, `source.resize(gpu_sizes())` gives a source on
the CPU the sizes of a GPU.
"""

from typing import NamedTuple

import torch


class Sizes(NamedTuple):
    """The sizes for one device. The first three become attributes of the source.

    Attributes:
        batch_size: The contexts that a search collects for one call.
        shared_symbols: The output symbols of different texts that are searched at once.
        spare_contexts: The speculative contexts that may be added to a pass.
        pass_tokens: The most tokens in one pass, before padding.
        pass_bytes: The most memory for the logits of one pass.
        softmax_bytes: The size of the logits that are normalised together.
        logprob_bytes: The memory for the cache of next-token log probabilities.
        key_bytes: The memory for the cache of keys and values.
        token_cost: The cost of running one token, where one token's attention to one key costs 1.
        gather_cost: The cost of copying one key out of the cache, in the same unit.
        few_shapes: Whether to pad a batch's dimensions to 1, 2, 3, 4, 6, 8, 12, 16 and so on.
    """

    batch_size: int
    shared_symbols: int
    spare_contexts: int
    pass_tokens: int
    pass_bytes: int
    softmax_bytes: int
    logprob_bytes: int
    key_bytes: int
    token_cost: int
    gather_cost: int
    few_shapes: bool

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
    """Estimates the sizes for a GPU with this many bytes left beside the weights.

    Less than 2 GiB counts as 2 GiB. No GPU has been measured.
    """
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
    """Returns the sizes for a device. An accelerator other than CUDA gets those for 2 GiB."""
    if device.type == "cpu":
        return CPU
    weights = sum(weight.nbytes for weight in model.parameters() if weight.device == device)
    if device.type == "cuda":
        return gpu_sizes(torch.cuda.get_device_properties(device).total_memory - weights)
    return gpu_sizes(0)  # the least, since others may share their memory with the host
