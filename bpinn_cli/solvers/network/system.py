"""A model with Gaussian weights as the rows of a least-squares problem in c and z.

Shapes: B evaluations at once, M free weights of which the first S are the states', N points.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.terms import Term, Values, relation_terms
from bpinn_cli.solvers.network.weight_prior import FieldModel
from bpinn_cli.solvers.unknowns import Numbers


class AffineJets:
    """The jets at some points as affine functions of c: base + c[block] @ matrix."""

    def __init__(self, model: Model, points: Tensor, jets: Sequence[Jet]) -> None:
        self.parts: dict[Jet, tuple[slice, Tensor, Tensor]] = {}
        one = points.new_ones(())
        for field, block in zip(model.fields, model.blocks, strict=True):
            if own := [jet for jet in jets if jet.field == field.form.name]:
                anchor = field.anchor
                evaluation = field.form(anchor.weights[None], points, own)
                values = evaluation.values()
                for jet in own:
                    matrix = evaluation.jacobian({jet: one}, field.first)[0]
                    matrix *= field.sd[field.start :, None]
                    self.parts[jet] = (
                        block,
                        values[jet.symbol.name] - anchor.free @ matrix,
                        matrix,
                    )

    def values(self, free: Tensor) -> dict[str, Tensor]:
        return {
            jet.symbol.name: torch.addmm(base, free[:, block], matrix)
            for jet, (block, base, matrix) in self.parts.items()
        }


class System:
    """A model's residuals and their Jacobian, with the fields affine in c."""

    def __init__(
        self, posterior: GaussianPosterior, model: Model, physics: list[Term], data: list[Term]
    ) -> None:
        self.posterior, self.model, self.physics, self.data = posterior, model, physics, data
        self.terms, self.size = physics + data, len(model.free)
        self.height = sum(len(term.target) for term in self.terms) + self.size
        self.state_size = sum(len(field.free) for field in model.fields[: len(posterior.states)])
        self.is_prior = [
            index < len(physics)
            and any(jet.field in posterior.states for jet in term.operator.jets)
            for index, term in enumerate(self.terms)
        ]

    @classmethod
    def of(cls, posterior: GaussianPosterior, model: Model) -> System:
        physics = relation_terms(posterior.problem, model.rules, model.strengths, posterior.device)
        return cls(posterior, model, physics, posterior.measured(model))

    @property
    def is_plain(self) -> bool:
        """Whether the density is that of linear least squares, with no normaliser."""
        return self.posterior.is_linear and self.model.normalisation == "none"

    @cached_property
    def jets(self) -> list[AffineJets]:
        return [AffineJets(self.model, term.points, term.operator.jets) for term in self.terms]

    @cached_property
    def probe_jets(self) -> AffineJets:
        jets = [Jet(name) for name in self.posterior.problem.fields]
        return AffineJets(self.model, self.posterior.probes, jets)

    def with_fields(self, fields: Iterable[FieldModel]) -> System:
        model = replace(self.model, fields=tuple(fields))
        return System(self.posterior, model, self.physics, self.data)

    def with_hidden(self, hidden: Sequence[Tensor]) -> System:
        """With each field's hidden weights replaced. If there are none, its jets are kept."""
        if not any(map(len, hidden)):
            return self
        fields = zip(self.model.fields, hidden, strict=True)
        return self.with_fields(field.with_hidden(own) for field, own in fields)

    def values(self, free: Tensor) -> list[dict[str, Tensor]]:
        return [jets.values(free) for jets in self.jets]

    def residual(self, free: Tensor, numbers: Numbers) -> Tensor:
        """The last column of `rows`, both parts joined."""
        groups = {True: [free[:, : self.state_size]], False: [free[:, self.state_size :]]}
        sigmas = [1.0] * len(self.physics) + numbers.sigmas
        for term, values, sigma, is_prior in zip(
            self.terms, self.values(free), sigmas, self.is_prior, strict=True
        ):
            groups[is_prior].append(term.residual(values | numbers.values) / sigma)
        return torch.cat(groups[True] + groups[False], 1)

    def probes(self, free: Tensor) -> Tensor:
        """The networks' values at the probes, as (B, fields, probes)."""
        return torch.stack(list(self.probe_jets.values(free).values()), 1)

    def probe_changes(self, steps: Tensor) -> Tensor:
        """The same for changes of c."""
        parts = self.probe_jets.parts.values()
        return torch.stack([steps[:, block] @ matrix for block, _, matrix in parts], 1)

    def remainder(self, standard: Tensor, numbers: Numbers) -> Tensor:
        """The part of -log density that c has no share in."""
        total = standard.square().sum(1) / 2
        counts = self.posterior.row_counts
        for count, term, sigma in zip(counts, self.data, numbers.sigmas, strict=True):
            total = total + (count * sigma.log() + term.rest / sigma**2 / 2)[:, 0]
        return total

    def rows(
        self, free: Tensor, numbers: Numbers, joint: bool = False, around: Sequence[Values] = ()
    ) -> tuple[Tensor, Tensor]:
        """The linearised rows as (B, columns, rows): the states' prior, and then all the rest.

        Each part starts with the Gaussian prior on its own weights, and the measurements come
        last. The columns are the slopes in c, then those in the parameters if `joint`, and then
        the residual at c. The linearisation is at c, unless jets to take it `around` are given.
        """
        batch = max(len(part) for part in (free, *numbers.sigmas, *numbers.values.values()))
        columns = self.size + joint * self.posterior.count + 1
        parts: list[Tensor] = []
        blocks: dict[int, Tensor] = {}
        for is_prior, own in (
            (True, slice(self.state_size)),
            (False, slice(self.state_size, self.size)),
        ):
            members = [index for index, flag in enumerate(self.is_prior) if flag == is_prior]
            counts = [free[:, own].shape[1], *(len(self.terms[index].target) for index in members)]
            parts.append(free.new_zeros(batch, columns, sum(counts)))
            gaussian, *rest = parts[-1].split(counts, -1)
            gaussian[:, own].diagonal(dim1=1, dim2=2).fill_(1)
            gaussian[:, -1] = free[:, own]
            blocks |= dict(zip(members, rest, strict=True))
        for index, (term, values) in enumerate(zip(self.terms, self.values(free), strict=True)):
            tangent = term.tangent({**(around[index] if around else values), **numbers.values})
            value = tangent.value
            for jet, slope in tangent.by_jet.items() if around else ():
                value = value + slope * (values[jet.symbol.name] - around[index][jet.symbol.name])
            affine = self.jets[index].parts.items()
            chain = [(block, matrix, tangent.by_jet[jet]) for jet, (block, _, matrix) in affine]
            slopes = numbers.slopes if joint else {}
            term.linearise(replace(tangent, value=value), slopes, chain, blocks[index])
        for index, sigma in enumerate(numbers.sigmas, len(self.physics)):
            blocks[index] /= sigma[..., None]
        return parts[0], parts[1]

    def normalised(self, prior: Tensor) -> tuple[Tensor, Tensor]:
        """From the QR factor of the states' prior: the rows that Z leaves, and the log of its rest.

        The rows below the first S say only which parameters and coefficients the physics prefers
        by itself. Dropping them and dividing out the determinant leaves a proper Gaussian.
        """
        kind, size = self.model.normalisation, self.state_size
        volume = log_determinant(prior, size * (kind != "none"))
        return prior[..., :size, :] if kind == "full" else prior, volume
