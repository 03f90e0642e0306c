"""A few vectors that hold the solution of a large linear system at all times.

The system is M u' + K u + sum_i g_i(t) f_i = 0, with any g. The vectors are those of a rational
Krylov space (Ruhe, 1984), which takes one factorisation for each range of time scales. A row may
lack u', and an unknown may enter M alone, as itself.

Arrays begin with an axis of columns: a leading system, and then how some that are very near it
differ from it. The space also holds how their solutions differ.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.numerics.linear_systems import Solve

SPREAD = 100.0
"""The ratio of time scales that one factorisation serves."""
ROUND, GROWTH = 6, 1.2
"""Between two checks: about the fewest steps of Arnoldi's method, and the space's least growth."""
MOST_VECTORS = 300
SLOPES = 0.1
"""What an error in the differences counts for. They move the answer far less than the leader."""
DEPENDENT = 1e-7
"""A direction that is this small a share of its vector is left out."""


def factor_each(matrices: ndarray) -> Solve:
    """Of a stack of complex ones. A singular one gives NaN or infinity."""
    lu, pivots, _ = torch.linalg.lu_factor_ex(torch.from_numpy(matrices))
    return lambda right: torch.linalg.lu_solve(lu, pivots, torch.from_numpy(right + 0j)).numpy()


@dataclass(frozen=True)
class Linear:
    """Each column's `matrices` (M, K), its (n, terms) `loads` f, and its (n,) `start`.

    The first load is the one that is constant in time.
    """

    matrices: Any
    loads: ndarray
    start: ndarray

    def pushes(self, states: ndarray) -> ndarray:
        """K u, for (columns, n, count) states."""
        (_, stiffness), *changes = self.matrices
        found = np.array([stiffness @ own for own in states])
        for own, (_, change) in zip(found[1:], changes, strict=True):
            own += change @ states[0]
        return found

    def rates(self, solve: Solve, step: Any, pushes: ndarray) -> ndarray:
        """Those of an implicit Euler step, where `solve` inverts the leader's M + step K."""
        found = [solve(-pushes[0])]
        for own, (mass, stiffness) in zip(pushes[1:], self.matrices[1:], strict=True):
            found.append(solve(-own - mass @ found[0] - step * (stiffness @ found[0])))
        return np.array(found)

    @property
    def first_pushes(self) -> ndarray:
        pushes = self.loads.copy()
        pushes[..., :1] += self.pushes(self.start[..., None])
        return pushes

    def projected(self, vectors: ndarray, known: Linear | None) -> Linear:
        """By Galerkin's method, on orthonormal (count, n) vectors. It is `known` on the first."""
        count, first = len(vectors), known.start.shape[1] if known else 0
        matrices, new = np.zeros((len(self.matrices), 2, count, count)), vectors[first:].T.copy()
        if known:
            matrices[..., :first, :first] = known.matrices
        for own, small in zip(chain(*self.matrices), chain(*matrices), strict=True):
            if own.nnz:
                small[:, first:] = vectors @ (own @ new)
                small[first:, :first] = (vectors[:first] @ (own.T @ new)).T
        return Linear(matrices, vectors @ self.loads, self.start @ vectors.T)

    def responses(self, steps: ndarray) -> ndarray:
        """(columns, steps, n, terms): s U(s) - u(0), over the step 1/s, as each load comes on."""
        step, (mass, stiffness) = steps[:, None, None], self.matrices[0]
        return self.rates(factor_each(mass + step * stiffness), step, self.first_pushes)


class Subspace:
    """Orthonormal `vectors`, each of which lies within one of some parts of the unknowns.

    So a projection mixes no equations of different kinds or units. `parts` numbers each unknown's,
    with two for each field: 2 f and 2 f + 1. `owners` are the vectors'.
    """

    def __init__(self, parts: ndarray) -> None:
        self.parts, self.fields = parts, 1.0 * (parts // 2 == np.unique(parts // 2)[:, None])
        self.vectors, self.owners = np.zeros((0, len(parts))), np.zeros(0, int)

    def sizes(self, vectors: ndarray) -> ndarray:
        """For each entry of (..., n) vectors, the norm of its field."""
        sizes = np.sqrt(np.square(vectors) @ self.fields.T)
        return sizes[..., self.parts // 2] if len(self.fields) > 1 else sizes

    def add(self, vectors: ndarray) -> None:
        vectors = vectors / (self.sizes(vectors) + 1e-300)
        found, owners = [self.vectors], [self.owners]
        for part in range(2 * len(self.fields)):
            if (own := vectors * (self.parts == part)).any():
                found.append(_beyond(self.vectors[self.owners == part], own))
                owners.append(np.full(len(found[-1]), part))
        self.vectors, self.owners = np.vstack(found), np.concatenate(owners)


def _beyond(known: ndarray, vectors: ndarray) -> ndarray:
    """Orthonormal rows for what these add to the known ones. They are at most of unit length."""
    for least in (DEPENDENT, 0.5):
        vectors = vectors - vectors @ known.T @ known
        gram = vectors @ vectors.T
        squares, turns = np.linalg.eigh(gram) if len(gram) > 1 else (gram.ravel(), gram**0)
        kept = squares > least**2
        vectors = (turns[:, kept] / np.sqrt(squares[kept])).T @ vectors
    return vectors


def _arnoldi(
    system: Linear, steps: Sequence[tuple[float, Solve]], space: Subspace
) -> Iterator[ndarray]:
    """Rounds of (count, n) vectors. The columns are made orthogonal together, as one long one."""
    pushes, first, count = system.first_pushes, 0, 0
    known, weights = np.empty((MOST_VECTORS, system.start.size)), None
    while count + len(steps) * pushes.shape[2] <= len(known):
        for step, solve in steps:
            rates = np.asarray_chkfinite(system.rates(solve, step, pushes)).transpose(2, 0, 1)
            if weights is None:
                # So that every field of every column counts alike.
                weights = 1 / np.where((sizes := space.sizes(rates).max(0)) > 0, sizes, 1.0)
            flat = (weights * rates).reshape(len(rates), -1)
            flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-300
            if not len(new := _beyond(known[:count], flat)):
                # The space holds the whole solution, so the next round is empty.
                for some in (known[first:count], known[:0]):
                    yield some.reshape(-1, len(space.parts))
                return
            known[count : (count := count + len(new))] = new
            rates = new.reshape(-1, *system.start.shape) / weights
            pushes = system.pushes(rates.transpose(1, 2, 0))
        if count >= GROWTH * first:
            yield known[first:count].reshape(-1, len(space.parts))
            first = count


def reduce(
    system: Linear,
    factor: Callable[[float], Solve],
    parts: ndarray,
    scales: tuple[float, float],
    tolerance: float,
) -> tuple[Subspace, Linear] | None:
    """A space, and the system within it, for these shortest and longest time `scales`.

    It grows until a round of new vectors changes the solution's Laplace transform by less than the
    tolerance, all along the line that inverts it. None if that takes too many vectors.
    """
    shortest, longest = scales
    count = math.ceil(math.log(ratio := max(longest / shortest, 10.0), SPREAD))
    widths = (longest / 2 * ratio ** -((np.arange(count) + 0.5) / count)).tolist()
    steps = [(width, factor(width)) for width in widths] * max(ROUND // count, 2)
    probes = longest / (1 + 1j * np.append(0, 3.0 ** np.arange(math.log(3 * ratio, 3))))
    space, small, before = Subspace(parts), None, None
    with suppress(ValueError):  # Something is not finite.
        space.add(np.asarray_chkfinite(system.start))
        for vectors in _arnoldi(system, steps, space):
            if len(space.owners) >= MOST_VECTORS:
                break
            space.add(vectors)
            responses = (small := system.projected(space.vectors, small)).responses(probes)
            if before is not None:
                change = responses.copy()
                change[:, :, : before.shape[2]] -= before
                fields = space.owners // 2 == np.arange(len(space.fields))[:, None]
                errors, sizes = (np.sqrt(fields @ np.abs(own) ** 2) for own in (change, responses))
                errors[1:] *= SLOPES
                if (errors <= tolerance * sizes + 1e-14 * sizes[0]).all():
                    return space, small
            before = responses
    return None
