"""Every family by name. A family is a function from a `Draft` to a `Problem`."""

from trials.draft import Family
from trials.families import (
    compartments,
    diffusion,
    experiments,
    fronts,
    growth,
    kinetics,
    oscillators,
    populations,
    pulses,
    records,
    shapes,
    steady,
    waves,
    wells,
)

_ALL: list[Family] = [
    *(growth.logistic, growth.exponential),
    *(kinetics.stiff_chain, kinetics.robertson, kinetics.enzyme, kinetics.michaelis_menten),
    *(oscillators.ring_down, oscillators.driven, oscillators.pendulum, oscillators.aliasing),
    *(populations.predator_prey, populations.epidemic),
    *(compartments.flip_flop, compartments.ridge, compartments.few_points),
    *(pulses.infusion, pulses.flash, pulses.switch_time),
    *(steady.layers, steady.fin, steady.cantilever),
    *(diffusion.heated_bar, diffusion.tracer, wells.well),
    *(shapes.annulus, shapes.two_materials, shapes.inclusion, shapes.l_shape, shapes.cooling_plate),
    *(fronts.burgers, fronts.fisher),
    *(waves.echo, waves.string, waves.vibrating_beam),
    *(records.catchment, records.logged_wall, records.doses, records.sightings),
    *(experiments.arrhenius, experiments.population),
]
FAMILIES = {family.__name__: family for family in _ALL}
