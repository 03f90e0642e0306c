"""The loop that runs any sampler."""

from collections.abc import Callable
from dataclasses import replace

from bpinn_cli.numerics.random import Random
from bpinn_cli.samplers.base import Draws, Sampler, State


def sample[S: State](
    sampler: Sampler[S],
    state: S,
    random: Random,
    is_enough: Callable[[Draws], bool],
    on_step: Callable[[S], None],
) -> S:
    """Advance until the draws are enough or the budget ends.

    Each step has its own random stream, so a resumed run repeats an uninterrupted one.
    """
    while not (state.exhausted or (state.draws and is_enough(state.draws))):
        state = replace(sampler.advance(state, random.branch(state.step)), step=state.step + 1)
        on_step(state)
    return state
