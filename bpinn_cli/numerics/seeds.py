"""A user's seed as a generator of torch's."""

import numpy as np
import torch


def torch_generator(seed: int) -> torch.Generator:
    """torch reads only a seed's lowest 32 bits, so all the bits of a longer one are mixed first."""
    if seed >= 2**32:
        seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    return torch.Generator().manual_seed(seed)
