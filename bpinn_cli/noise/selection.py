"""Which error models to average over: a prior on them, and the few that its posterior needs.

Half of the prior is on independent errors. About a fifth is on errors so smooth that they cannot
be told from a wrong equation, so that such an equation shows as that and is not absorbed.

Within a kind, the prior favours the forms that move an answer and are hard to see: strong
correlation, and the smoothest drift at a few times the noise. Larger ones need no help from it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree
from scipy.special import softmax

from bpinn_cli.noise.covariances import Covariances, ErrorForm
from bpinn_cli.noise.evidence import Linear, Verdict
from bpinn_cli.noise.lags import FittedLags, fitted_lags
from bpinn_cli.noise.matching import same_interval
from bpinn_cli.noise.rows import NEIGHBOURS, Rows, conditionals
from bpinn_cli.noise.wild import wild_sets

INDEPENDENT, CORRELATED, SLOW, ENDLESS = 0.5, 0.25, 0.24, 0.01
OFFSET, LONE_OFFSET = 0.1, 0.03
"""The part of the slow errors that is offsets, with several sensors and with one."""
EVEN = 0.6
"""The prior probability that the errors do not grow with the signal."""
WHOLE = 0.998
SHARES = {0.3: 1, 0.6: 2, 0.85: 3, WHOLE: 7}
"""Of the variance that is correlated, with their prior odds."""
COMMON_SHARES = SHARES | {0.97: 3}
"""Where sensors share an error, their differences show its share far more exactly."""
USUAL_DRIFT, USUAL_OFFSET = 2.5, 1.3
LONGEST = 0.3
"""Of the record. Errors that are correlated further than this are smooth."""
GROWTHS = (*((floor, 1.0) for floor in (0.5, 0.2, 0.05, 0.01, 1e-3, 1e-5)), (0.2, 0.5), (0.01, 0.5))
FEW_ROWS, SAMPLED_ROWS = 600, 1500
"""With more rows than the first, correlations are shortlisted on as many as the second."""
SEARCHED_ROWS, SLABS = 100_000, 4
NEGLIGIBLE = 1e-4
HOPELESS = math.log(NEGLIGIBLE) - 3
TRIMMED = 0.005
MOST_MODELS = 24
PLAIN = ErrorForm()

type Candidates = dict[ErrorForm, float]
"""With their prior probabilities."""


@dataclass(frozen=True)
class Selection:
    """Error models, the likeliest first, with weights that allow for those that were left out.

    `shifts` are each one's z of the noise levels, less the first's. `signal`, `ratios` and
    `lags` are for `Covariances`. `widening` is how many times wider each watched quantity's 95%
    interval is than under independent errors, and `moves` how far it has gone. `columns`
    are the places among the problem's observations of those that share the models.
    """

    forms: list[ErrorForm]
    log_priors: list[float]
    shares: list[float]
    shifts: ndarray
    signal: ndarray
    ratios: ndarray
    lags: FittedLags | None
    widening: ndarray
    moves: ndarray
    columns: tuple[int, ...] = ()

    @property
    def is_far(self) -> bool:
        """Whether a fit under the likeliest model may be unlike one under independent errors."""
        return bool(self.forms[0].wild or self.forms[0].floor < 0.1 or (self.moves > 3).any())


def _spacing(rows: Rows, metric: tuple[float, ...]) -> float:
    """The usual distance between neighbouring places."""
    places = rows.places(metric)
    distinct = np.unique(places[:: 1 + len(places) // 20_000], axis=0)
    gaps = KDTree(distinct).query(distinct[:: 1 + len(distinct) // 500], [2, 3])[0].mean(1)
    gaps = gaps[gaps < 2]
    thinning = (1 + len(places) // 20_000) ** (1 / metric.count(1.0))
    return float(np.median(gaps)) / thinning if len(gaps) else math.inf


def _correlated(rows: Rows) -> tuple[Candidates, Candidates]:
    """Those over a short range, and over most of the record."""
    short: Candidates = {}
    long: Candidates = {}
    # Correlation within one sensor's series is the common kind.
    weights = {m: 3.0 if rows.is_within_sensors(m) else 1.0 for m in rows.metrics}
    for metric, weight in weights.items():
        if (shortest := 0.6 * _spacing(rows, metric)) < 1:
            count = int(np.clip(2 + math.log(LONGEST / shortest) / math.log(1.8), 1, 12))
            lengths = np.geomspace(shortest, max(LONGEST, shortest), count).tolist()
            shares = COMMON_SHARES if rows.is_common(metric) else SHARES
            short |= {
                ErrorForm(share, length, metric): odds * weight / count / sum(shares.values())
                for share, odds in shares.items()
                for length in lengths
            }
            long[ErrorForm(WHOLE, 2.0, metric)] = weight
    return short, long


def _shortlist(rows: Rows, errors: ndarray, forms: Candidates) -> list[ErrorForm]:
    """The best few by the conditional likelihood of some rows, and a finer grid around the best."""
    # Of very many rows, a few slabs across the record keep each row's true neighbours.
    along = rows.unit[:, rows.time if rows.time is not None else min(rows.axes, default=0)]
    (kept,) = np.nonzero((SLABS * along) % 1 < SEARCHED_ROWS / rows.count)
    kept = kept if SAMPLED_ROWS < len(kept) < 2 * SEARCHED_ROWS else np.arange(rows.count)
    own, errors = np.random.default_rng(0).permutation(len(kept))[:SAMPLED_ROWS], errors[kept]
    neighbours = {}
    for metric in {form.metric for form in forms}:
        places = rows.places(metric)[kept]
        # Half of a row's neighbours, on one side, as in a series.
        near = KDTree(places, balanced_tree=False, compact_nodes=False).query(
            places[own], 2 * NEIGHBOURS + 1
        )[1]
        is_later = near >= own[:, None]
        first = np.argsort(is_later, axis=1, stable=True)[:, : NEIGHBOURS // 2 + 1]
        neighbours[metric] = (places, np.take_along_axis(np.where(is_later, -1, near), first, 1))

    def gain(form: ErrorForm) -> float:
        places, near = neighbours[form.metric]
        slopes, sds = conditionals(places, own, near, form.share, form.length)
        white = (errors[own] - (slopes * errors[near]).sum(1)) / sds
        return float(
            -np.log(sds).sum()
            - len(own) * math.log(white @ white / (errors[own] @ errors[own])) / 2
        )

    gains = {form: gain(form) for form in forms}
    best = sorted(forms, key=lambda form: -gains[form])[
        : 4 if rows.count < 10 * SAMPLED_ROWS else 1
    ]
    if not best or gains[best[0]] < (0 if rows.count < 2 * SAMPLED_ROWS else 4):
        return []
    if rows.count >= 10 * SAMPLED_ROWS:
        around = [
            replace(best[0], length=best[0].length * f, share=min(best[0].share * g, WHOLE))
            for f in (0.5, 0.7, 1, 1.4, 2)
            for g in (0.5, 0.85, 1, 1.17)
        ]
        return [max(around, key=gain)]
    return best


def _scaled(candidates: Candidates, total: float) -> Candidates:
    whole = sum(candidates.values())
    return {form: total * weight / whole for form, weight in candidates.items()}


def _odds(ratio: float) -> float:
    """Of a size that is so many times the usual one."""
    return 1 / (1 + 2 * math.log(ratio) ** 2)


def _structures(rows: Rows, errors: ndarray) -> Candidates:
    short, long = _correlated(rows)
    sizes = [
        size
        for size in (0.03, 0.1, 0.3, 1, 2.5, 6, 16, 40, 100)
        if size**2 * rows.count > 25 or size >= 1
    ]
    if rows.count > 10 * SAMPLED_ROWS:
        sizes = sizes[::3]
    pieces = (1, 2, 4, 6) if rows.count <= 10 * SAMPLED_ROWS else (4,)
    smooth = {
        ErrorForm(size=size, pieces=count): _odds(size / USUAL_DRIFT) / count**1.5
        for size in sizes
        for count in pieces
        if rows.axes
    }
    offsets = (
        {ErrorForm(size=size): _odds(size / USUAL_OFFSET) for size in sorted({0.5, *sizes[:-2]})}
        if rows.sensors is not None or not rows.is_lone
        else {}
    )
    if rows.may_lag:
        # The mean lag often passes for a parameter. Only the few lags' spread then says how large
        # it may be, so the prior must not prefer small ones.
        lags = {replace(f, lags=True): _odds(min(f.size / USUAL_OFFSET, 1)) for f in offsets}
        offsets = _scaled(offsets, 2) | _scaled(lags, 1)
    correlated = _scaled(short, CORRELATED) | _scaled(long, ENDLESS)
    if rows.count > FEW_ROWS:
        usual = CORRELATED / max(len(short), 1)
        correlated = {
            form: correlated.get(form, usual)
            for form in sorted(_shortlist(rows, errors, correlated), key=lambda form: form.length)
        }
    offset = LONE_OFFSET if rows.is_lone else OFFSET
    slow = _scaled(offsets, offset) | _scaled(smooth, SLOW - offset)
    return {PLAIN: INDEPENDENT} | correlated | slow


def _scanned(
    structures: Candidates, score: Callable[[ErrorForm], float], best: float
) -> dict[ErrorForm, float]:
    """Lengths come in rising order, and each run of them ends once it falls far below the best."""
    scores: dict[ErrorForm, float] = {}
    latest: dict[ErrorForm, float] = {}
    ended = set()
    for form in structures:
        run = replace(form, length=0.0) if form.length <= LONGEST else form
        if run not in ended:
            scores[form] = own = score(form)
            if own < min(latest.get(run, -math.inf), (best := max(best, own)) + HOPELESS):
                ended.add(run)
            latest[run] = own
    return scores


def select(
    linear: Linear,
    maker: Covariances,
    may_grow: bool,
    most: int,
    generator: np.random.Generator,
    units: ndarray | float = 1.0,
) -> Selection:
    """Kinds are scored alone, and then the best of each together.

    The errors are counted in `units` of the signal.
    """
    rows = maker.rows
    priors: dict[ErrorForm, float] = {}
    verdicts: dict[ErrorForm, Verdict] = {}

    def score(form: ErrorForm, log_prior: float) -> float:
        if form not in verdicts:
            priors[form], verdicts[form] = log_prior, linear.verdict(maker(form))
        return priors[form] + verdicts[form].log_evidence

    def with_wild(form: ErrorForm, wild: ErrorForm) -> ErrorForm:
        return replace(form, wild=wild.wild, inflations=wild.inflations)

    def leaders(scores: dict[ErrorForm, float], count: int) -> list[ErrorForm]:
        best = sorted(scores, key=lambda form: -scores[form])[:count]
        return [form for form in best if scores[form] > scores[best[0]] + math.log(NEGLIGIBLE)]

    plain = math.log(INDEPENDENT * (EVEN if may_grow else 1))
    growths = {PLAIN: 0.0} | {
        ErrorForm(floor=f, power=p): math.log((1 - EVEN) / EVEN / len(GROWTHS))
        for f, p in GROWTHS
        if may_grow
    }
    bases, odds = {form: score(form, plain + own) for form, own in growths.items()}, dict(growths)
    for form in dict.fromkeys([PLAIN, leaders(bases, 1)[0]]):
        for wild, own in wild_sets(linear, maker.scales(form)):
            odds[both := with_wild(form, wild)] = growths[form] + own
            bases[both] = score(both, plain + odds[both])

    # Correlated errors can pass for wild or uneven ones, so the plain base is always tried.
    few = rows.count <= FEW_ROWS
    best = leaders(bases, 4 if few else 1)
    errors = maker(best[0]).whiten(linear.residual + linear.slopes @ verdicts[best[0]].x)
    errors /= rows.by_row(maker.ratios)
    if lags := fitted_lags(linear, maker, best[0], units) if rows.may_lag else None:
        maker = Covariances(rows, maker.signal, maker.ratios, lags.linear)
    structures = {form: math.log(p / INDEPENDENT) for form, p in _structures(rows, errors).items()}

    def combined(structure: ErrorForm, base: ErrorForm) -> float:
        if structure.size and not structure.pieces and base.floor < 1 and rows.is_lone:
            # An offset that grows with the signal is a gain, which only other sensors could show.
            return -math.inf
        form = replace(with_wild(structure, base), floor=base.floor, power=base.power)
        return score(form, plain + odds[base] + structures[structure])

    alone, tops = dict(structures), {}
    offsets = [form for form in alone if form.size and not form.pieces]
    for first in dict.fromkeys([best[0], PLAIN]):
        scores = _scanned(alone, partial(combined, base=first), max(bases.values()))
        top = leaders(scores, 6 if few else 2)
        # Offsets that explain little alone can be plain to see once correlation is allowed for.
        for structure in [form for form in leaders(scores, 8) if form.share][: 2 if few else 1]:
            for offset in [form for form in offsets if form in top or not rows.is_lone]:
                both = replace(structure, size=offset.size, lags=offset.lags)
                structures[both] = structures[structure] + structures[offset]
                scores[both] = combined(both, first)
        for structure in leaders(scores, 6 if few else 2):
            tops[structure] = max(combined(structure, base) for base in [first, *best])
    # The bases were ranked under independence, and may rank otherwise under these.
    for structure in leaders(tops, 2) if few else ():
        for base in bases:
            combined(structure, base)
    return _thinned(priors, verdicts, maker, lags, most, generator)


def _trimmed(shares: ndarray, seconds: ndarray) -> ndarray:
    """Without the widest models, which hardly move a 95% interval but can multiply an sd."""
    order = np.argsort(-(seconds * (shares @ (1 / seconds))).max(1, initial=0.0))
    kept = shares.copy()
    kept[order[shares[order].cumsum() < TRIMMED]] = 0
    return kept / kept.sum()


def _thinned(
    priors: dict[ErrorForm, float],
    verdicts: dict[ErrorForm, Verdict],
    maker: Covariances,
    lags: FittedLags | None,
    most: int,
    generator: np.random.Generator,
) -> Selection:
    """Keep the heavy models, and a systematic sample of the light ones, weighted up to match."""
    forms, plain = list(verdicts), verdicts[PLAIN]
    log_priors = np.array([priors[form] for form in forms])
    shares = softmax(log_priors + [verdicts[form].log_evidence for form in forms])
    means, variances = (
        np.array([getattr(verdicts[f], key) for f in forms]) for key in ("means", "variances")
    )
    shares = _trimmed(shares, variances + (means - shares @ means) ** 2)
    centre = shares @ means
    seconds = variances + (means - centre) ** 2
    widening = same_interval(shares, means, np.sqrt(variances))[1] / np.sqrt(plain.variances)
    # The tails of an interval come from wide models, even light ones.
    need = shares * np.sqrt((seconds / (shares @ seconds)).max(1, initial=1.0))
    need, cut = need * (need > NEGLIGIBLE), NEGLIGIBLE
    while np.minimum(need / cut, 1).sum() > most:
        cut *= 1.1
    chances, order = np.minimum(need / cut, 1), np.argsort(seconds.sum(1))
    steps = np.diff(np.floor(np.append(0, chances[order].cumsum()) + generator.random()))
    kept = order[(steps > 0) | (chances[order] == 1)]
    kept = kept[np.argsort(-shares[kept] / chances[kept], stable=True)]
    weights = shares[kept] / chances[kept]
    first = verdicts[forms[kept[0]]].z
    return Selection(
        [forms[index] for index in kept],
        (log_priors[kept] - np.log(chances[kept])).tolist(),
        (weights / weights.sum()).tolist(),
        np.array([verdicts[forms[index]].z - first for index in kept]),
        maker.signal
        if any(forms[index].floor < 1 or forms[index].lags for index in kept)
        else np.zeros(1),
        maker.ratios,
        lags if any(forms[index].lags for index in kept) else None,
        widening,
        np.abs(centre - plain.means) / np.sqrt(plain.variances),
    )
