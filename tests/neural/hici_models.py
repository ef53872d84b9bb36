"""Small HiCI models in which every weight matters."""

import torch

from fstlm.neural.hici import HiCI
from fstlm.neural.training import seeded
from tests.tiny import byte_level

TOKENIZER = byte_level()
SMALL = {
    **{"width": 8, "heads": 2, "feed_forward": 12, "segment": 4, "local_slots": 3},
    **{"global_slots": 2, "bottleneck": 6, "compressed": 5, "slot_heads": 2, "positions": "text"},
}


def scramble(model):
    """As initialised, norms and LoRA change nothing, so a mistake in them would not show."""
    with seeded(1), torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.4 * torch.randn_like(weight))
    return model.eval()


def small(**settings):
    with seeded(0):
        return scramble(HiCI(TOKENIZER, **SMALL | settings))


def some_ids(*shape, seed=0):
    return torch.randint(4, 9, shape, generator=torch.Generator().manual_seed(seed))
