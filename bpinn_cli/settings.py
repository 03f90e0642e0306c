"""A run's settings as typed values. Nothing here imports torch, so bad ones are refused at once."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bpinn_cli.errors import InputError, suggest


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_flag)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_a_flag)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_a_flag)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_a_flag)]

GROUPS = ("network", "prior", "sampler")
GROUP_KEYS = ("network.", "prior.", "sampler.", "physics.")
EVERY_SAMPLER = ("sampler.ess", "sampler.max_draws")
WORKING = (
    # model, prior, network, samplers with the default first
    ("paper", "spike_slab", "tanh", ("sparse", "sa_sgld")),
    ("paper", "spike_slab", "relu3", ("sa_sgld",)),
    ("paper", "adaptive_sparse", "relu3", ("sparse",)),
    ("paper", "gaussian", "tanh", ("collapsed",)),
    ("paper", "gaussian", "sine", ("collapsed",)),
    ("calibrated", "gaussian", "sine", ("auto", "collapsed", "laplace")),
    ("calibrated", "gaussian", "tanh", ("auto", "collapsed", "laplace")),
)


class Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Architecture(Group):
    name: Literal["auto", "tanh", "sine", "relu3"] = "auto"
    depth: Annotated[Count, Field(le=16)] | None = None
    width: Annotated[Count, Field(le=4096)] | None = None
    clip: Positive | None = None


class WeightPrior(Group):
    name: Literal["auto", "spike_slab", "adaptive_sparse", "gaussian"] = "auto"
    u: NonNegative = 1.0
    rho0: Annotated[Positive, Field(gt=1)] = 1e4
    lambda_w: Positive = 1.0
    lambda_s: Positive = 2.0
    lambda_b: Positive = 1.0
    input_scale: Positive | None = None
    output_scale: Positive | None = None


class Sampling(Group):
    name: Literal["auto", "sparse", "sa_sgld", "collapsed", "laplace"] = "auto"
    max_draws: Annotated[Count, Field(ge=4)] | None = None
    ess: Annotated[Count, Field(ge=400)] = 400
    searches: Count = 12
    fit_steps: Count = 1000
    burn_in: Whole = 1000
    thinning: Count = 20
    step_size: Positive | None = None
    block_fraction: Annotated[Positive, Field(le=1)] = 0.001
    batch_size: Count | None = None


class Physics(Group):
    enabled: bool = True
    weight: Positive | Literal["auto"] = "auto"
    alpha1: NonNegative = 1.0
    alpha2: NonNegative = 1.0
    collocation: Literal["quadrature", "monte_carlo"] = "quadrature"
    points: Count = 10_000
    boundary_points: Count = 128

    def strength(self, size: int, is_condition: bool) -> float:
        """Paper 1's lambda times alpha. By default lambda is the number of measurements."""
        weight = size if self.weight == "auto" else self.weight
        return weight * self.share(is_condition)

    def share(self, is_condition: bool) -> float:
        return self.alpha2 if is_condition else self.alpha1


class Settings(Group):
    model: Literal["paper", "calibrated"] = "calibrated"
    solver: Literal["auto", "exact", "network"] = "auto"
    errors: Literal["auto", "independent"] = "auto"
    network: Architecture = Architecture()
    prior: WeightPrior = WeightPrior()
    sampler: Sampling = Sampling()
    physics: Physics = Physics()
    n: Annotated[Count, Field(le=10**7)] | None = None
    n_boundary: Annotated[Count, Field(le=10**7)] | None = None
    noise: Positive | None = None
    sigma: Positive | None = None
    seed: Whole = 0
    data_seed: Whole | None = None
    chains: Annotated[Count, Field(le=256)] = 4
    draws: Annotated[Count, Field(ge=4)] | None = None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"

    @property
    def simulation_seed(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.noise is not None and self.sigma is not None:
            raise InputError("give 'noise' or 'sigma', not both.")
        if not self.physics.enabled and (self.model != "paper" or self.prior.name == "gaussian"):
            raise InputError(
                "physics.enabled=false is paper 1's baseline. Use model=paper prior=spike_slab."
            )
        if self.physics.collocation != "quadrature" and self.model != "paper":
            raise InputError(
                "physics.collocation is for model=paper. This model places its points."
            )
        if not self._combinations():
            chosen = {key: getattr(self, key).name for key in GROUPS}
            given = [f"{key}={name}" for key, name in chosen.items() if name != "auto"]
            working = "; ".join(
                f"model={model} prior={prior} network={network} sampler={'|'.join(samplers)}"
                for model, prior, network, samplers in WORKING
            )
            raise InputError(
                f"model={self.model} {' '.join(given)} cannot work together. These can: {working}."
            )
        return self

    def _combinations(self) -> list[tuple[str, str, str]]:
        """Each (prior, network, sampler) that works and agrees with what was chosen."""
        return [
            (prior, network, sampler)
            for model, prior, network, samplers in WORKING
            for sampler in samplers
            if model == self.model
            and self.prior.name in ("auto", prior)
            and self.network.name in ("auto", network)
            and self.sampler.name in ("auto", sampler)
        ]

    def with_preset(self, has_equations: bool) -> Settings:
        """Name the groups that were left to the model.

        The paper's model is paper 1's for a problem with equations, and otherwise paper 2's.
        """
        options = self._combinations()
        usual = "spike_slab" if has_equations else "adaptive_sparse"
        prior, network, sampler = next((o for o in options if o[0] == usual), options[0])
        is_network = self.model == "paper" or any(
            key.startswith(GROUP_KEYS) and key not in EVERY_SAMPLER for key in self._given()
        )
        if is_network and self.solver == "exact":
            given = [
                key
                for key in self._given()
                if key.startswith(GROUP_KEYS) and key not in EVERY_SAMPLER
            ]
            cause = "model=paper" if self.model == "paper" else given[0].removesuffix(".name")
            raise InputError(f"solver=exact has no network, so it cannot take {cause}.")
        settings = self.model_copy(
            update={
                "solver": "network" if is_network else self.solver,
                "prior": self.prior.model_copy(update={"name": prior}),
                "network": self.network.model_copy(update={"name": network}),
                "sampler": self.sampler.model_copy(update={"name": sampler}),
            }
        )
        for key in self._given():
            if (
                key.startswith(GROUP_KEYS)
                and not key.endswith(".name")
                and key not in settings._keys_read()
            ):
                method = f"model={self.model}" + f" prior={prior} sampler={sampler}" * (
                    self.model == "paper"
                )
                raise InputError(f"{key} would be ignored: {method} does not use it here.")
        return settings

    def _given(self) -> list[str]:
        """The dotted keys that are not at their defaults."""
        values = self.model_dump(exclude_defaults=True)
        return [
            f"{group}.{key}"
            for group, own in values.items()
            if isinstance(own, dict)
            for key in own
        ]

    def _keys_read(self) -> set[str]:
        """Within the groups, once they are named."""
        read = {*EVERY_SAMPLER, "network.depth", "network.width"}
        if self.prior.name == "adaptive_sparse":
            effort = "searches" if (self.network.depth or 1) == 1 else "burn_in"
            return read | {
                "network.clip",
                f"sampler.{effort}",
                *(f"prior.lambda_{x}" for x in "wsb"),
            }
        if self.physics.enabled:
            read |= {"physics.weight", "physics.alpha1", "physics.alpha2", "physics.collocation"}
        if self.physics.enabled and self.physics.collocation == "monte_carlo":
            read |= {"physics.points", "physics.boundary_points"}
        if self.prior.name == "gaussian":
            return read | {"prior.input_scale", "prior.output_scale"}
        read |= {"network.clip", "prior.u", "physics.enabled"}
        if not self.physics.enabled:
            # A sweep over physics.enabled gives both arms the same other keys.
            read |= {f"physics.{key}" for key in Physics.model_fields}
        if self.sampler.name == "sparse":
            return read | {"sampler.searches"}
        return (
            read
            | {"prior.rho0"}
            | {f"sampler.{key}" for key in Sampling.model_fields if key != "searches"}
        )


def keys(group: type[Group] = Settings, prefix: str = "") -> list[str]:
    """Every dotted key."""
    names = []
    for name, field in group.model_fields.items():
        names.append(prefix + name)
        if isinstance(field.default, Group):
            names += keys(type(field.default), f"{prefix}{name}.")
    return names


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Settings from nested values. A group may be given by its name alone."""
    values = {
        k: {"name": v} if k in GROUPS and isinstance(v, str) else v for k, v in values.items()
    }
    try:
        return Settings.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"][:2]))
        if error["type"] == "extra_forbidden":
            raise InputError(f"unknown key '{key}'.{suggest(key, keys())}") from None
        reason = error["msg"].replace("Input should", "it must").removeprefix("Value error, ")
        raise InputError(f"{key}={error['input']}: {reason}.") from None
