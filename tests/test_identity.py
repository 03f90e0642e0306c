"""Which runs are the same run, in this version and from the first release."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from cli_support import DECAY, QUICK, bpinn, snapshot, summary, write_decay

from bpinn_cli.errors import InputError
from bpinn_cli.inference import Inference
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.identity import Identity
from bpinn_cli.settings import parse_settings

STORED = Path(__file__).parent / "stored"
COMMANDS = {
    "paper": QUICK,
    "calibrated": ("network.width=8", "sampler=laplace", "chains=2", "draws=4"),
    "random": ("chains=2", "draws=8"),
    "learned": ("chains=2", "draws=8"),
    "sparse": (
        *("model=paper", "network.depth=2", "network.width=4", "sampler.searches=1"),
        *("chains=2", "draws=8"),
    ),
    "paper2": ("pde=holder_1d", "n=64", "sampler.searches=1", "chains=2", "draws=8"),
}
SIMULATED = """\
domain: {t: [0, 2]}
fields: {u: [t]}
constants: {air: 20}
parameters: {k: "normal(50, 30)"}
equations: [u_t = -k*(u - air)/2 + sqrt(2)*t^2]
conditions: [{at: t = 0, holds: u = 1}]
observations: [{column: u, sigma: 0.02, simulate: {}}]
truth: {k: 1, u: exp(-k*t)}
"""


@pytest.fixture(autouse=True)
def beside_the_data(tmp_path, monkeypatch):
    write_decay(tmp_path)
    monkeypatch.chdir(tmp_path)


def identity(text: str = SIMULATED, **keys) -> Identity:
    source, given = parse_problem(text, "problem.yaml", Path()), parse_settings(keys)
    return Identity(source, given, Inference.of(source, given))


def difference(first: Identity, second: Identity) -> str | None:
    return second.difference(RunFolder(Path()), json.loads(json.dumps(first.record)))


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("normal(50, 30)", "Normal(5e1,30.0)", None),
        ("air: 20", "air: 20.0", None),
        ("-k*(u - air)/2", "-0.5*k*(u - air)", None),
        ("sqrt(2)*t^2", "1.0*t**2.0*sqrt(2.0)", None),
        ("[0, 2]", "[-0.0, 2.0]", None),
        ("column: u", "column: u, of: 1.0*u, noise: normal", None),
        ("{k: 1, u: exp(-k*t)}", "{u: exp(-1.0*t*k), k: 1.0}", None),
        ("air: 20", "air: 20.000001", "the problem"),
        ("normal(50, 30)", "normal(50, 30, lower=50)", "the problem"),
        ("at: t = 0", "at: t = 2", "the problem"),
        ("t^2", "2^t", "the problem"),
        ("0.02", "0.03", "the data"),
    ],
)
def test_only_the_meaning_of_a_problem_counts(old, new, change):
    assert old in SIMULATED
    assert difference(identity(), identity(SIMULATED.replace(old, new))) == change


def test_a_default_may_be_given_or_left_out():
    assert not difference(identity(seed=3), identity(seed=3, data_seed=3, n=1000, sigma=0.02))
    named = {"network": {"name": "tanh", "depth": 4, "width": 64}, "sampler": {"max_draws": 8000}}
    assert not difference(identity(model="paper"), identity(model="paper", **named))
    assert difference(identity(), identity(n=999)) == "n (None, now 999)"
    assert difference(identity(), identity(data_seed=1)) == "data_seed (0, now 1)"


def test_a_key_that_a_folder_predates_is_equal_only_at_its_default():
    stored = {key: value for key, value in identity().record.items() if key != "chains"}
    assert not identity().difference(RunFolder(Path()), stored)
    assert identity(chains=2).difference(RunFolder(Path()), stored) == "chains (4, now 2)"


def test_the_digests_never_change():
    """Folders hold them. What a later version adds to a problem must add nothing at its default."""
    record = identity(SIMULATED.replace("simulate: {}", "file: data.csv")).record
    assert [record[key][:12] for key in ("problem", "data", "truth")] == [
        "33b9166913ff",
        "d56afa3c1640",
        "c04e10d6f260",
    ]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_run_of_the_first_release_is_the_same_run(name):
    shutil.copytree(STORED / f"format_1_{name}", "run")
    before, text = snapshot(Path("run")), Path("run/problem.yaml").read_text()
    words = ["run", *COMMANDS[name], "out=run"]
    if name != "paper2":
        words.append("problem=problem.yaml")
        Path("problem.yaml").write_text(text.replace("0.02", "0.03"))
        bpinn(*words).refused("the data changed")
        Path("problem.yaml").write_text(text.replace(" = -", " = -2*"))
        bpinn(*words).refused("the problem changed")
        Path("problem.yaml").write_text(text.replace("normal(0, 1)", "normal(0,1.0)"))
    assert bpinn(*words).status == 3
    bpinn(*words, "seed=1").refused("seed (0, now 1)")
    assert snapshot(Path("run")) == before


def test_the_first_releases_digest_of_a_noise_prior_is_recognised():
    text = DECAY.replace("0.02", "halfnormal(1)")
    now = identity(text.replace("halfnormal(1)", "halfnormal(1.0)"))
    data = now.inference.problem.observations[0].data
    digest = hashlib.sha256(
        b"Prior(text='halfnormal(1)', base='normal', location=0.0, scale=1.0, lower=0.0, "
        b"upper=inf, logarithmic=False)"
    )
    digest.update(data.points.numpy().tobytes() + data.values.numpy().tobytes())
    shutil.copytree(STORED / "format_1_unfinished", "run")
    stored = json.loads(Path("run/run.json").read_text()) | {"data": digest.hexdigest()}
    Path("run/run.json").write_text(json.dumps(stored))
    Path("run/problem.yaml").write_text(text)
    RunFolder(Path("run")).check(now)
    with pytest.raises(InputError, match="the data changed"):
        RunFolder(Path("run")).check(identity(text.replace("halfnormal(1)", "halfnormal(2)")))


def test_a_run_that_the_first_release_left_unfinished_starts_again_and_ends():
    shutil.copytree(STORED / "format_1_unfinished", "run")
    shutil.copy("run/problem.yaml", "decay.yaml")
    for _ in range(2):
        assert bpinn("run", "problem=decay.yaml", "out=run").status == 0
    assert summary(Path("run"))["resumed_from_step"] == 0
    assert Path("run/run.log").read_text().count("the sampling starts again") == 1
