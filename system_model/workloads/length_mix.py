"""Distributions of a request's input and output lengths, and their moments."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise, product
from math import ceil, inf, log1p
from statistics import NormalDist

from .tail import Tail

Mix = dict[tuple[float, float], float]
"""The weight of each pair of input and output lengths."""

MAX_CV = 10
REPORTED_SHARE = 0.99
FITTING_SHARE = 0.9999
"""A log-normal has no longest request, so a worker must have room for this share of them."""

_PROMPT_SLICES = 64
_NORMAL = NormalDist()
# A thin slice at each percentile that is looked up makes it exact.
_THIN_EDGES = [_NORMAL.inv_cdf(share + side) for share in (REPORTED_SHARE, FITTING_SHARE) for side in (-1e-8, 1e-8)]
_EDGES = sorted([-inf, *(eighths / 8 for eighths in range(-20, 41)), *_THIN_EDGES, inf])
"""The normal deviates at which a log-normal is sliced."""


def log_deviation(cv: float) -> float:
    """The standard deviation of the logarithm of a log-normal with this coefficient of variation."""
    return log1p(cv * cv) ** 0.5


def cut(isl: float, osl: float, max_length: float) -> tuple[float, float]:
    """An answer stops when its request has `max_length` tokens. A prompt keeps room for one token of answer."""
    isl = min(isl, max_length - 1)
    return isl, min(osl, max_length - isl)


def log_normal_mix(isl: int, isl_cv: float, osl: int, osl_cv: float) -> Mix:
    """The two lengths are independent."""
    mix: Mix = defaultdict(float)
    for (prompt, one), (answer, other) in product(_slices(isl, isl_cv), _slices(osl, osl_cv)):
        mix[prompt, answer] += one * other
    return mix


def _slices(mean: int, cv: float) -> list[tuple[float, float]]:
    """Each slice's own mean and its chance, so that together they keep the whole's mean."""
    if not cv:
        return [(mean, 1)]
    sigma, cdf, slices = log_deviation(cv), _NORMAL.cdf, []
    for low, high in pairwise(_EDGES):
        chance = cdf(high) - cdf(low)
        slices.append((max(mean * (cdf(high - sigma) - cdf(low - sigma)) / chance, 1), chance))
    return slices


def cut_mix(mix: Mix, max_length: float) -> tuple[Mix, float]:
    """The mix after the cut, and the share of the requests that it shortens."""
    kept: Mix = defaultdict(float)
    shortened = 0.0
    for (isl, osl), weight in mix.items():
        if isl + osl > max_length:
            isl, osl = cut(isl, osl, max_length)
            shortened += weight
        kept[isl, osl] += weight
    return kept, shortened / sum(mix.values())


def mean_of(mix: Mix, value: Callable[[float, float], float]) -> float:
    return sum(weight * value(isl, osl) for (isl, osl), weight in mix.items()) / sum(mix.values())


def percentile(mix: Mix, value: Callable[[float, float], float], share: float) -> int:
    """The least value that this share of the requests stay within."""
    weights, beyond = _rising(mix, value), (1 - share) * sum(mix.values()) * (1 + 1e-12)
    while len(weights) > 1 and (beyond := beyond - weights[-1][1]) >= 0:
        weights.pop()
    return ceil(weights[-1][0])


def tail_of(mix: Mix, fitting_share: float) -> Tail:
    isl, osl = mean_of(mix, lambda i, _: i), mean_of(mix, lambda _, o: o)
    running_isl, running_osl = mean_of(mix, lambda i, o: o * i) / osl, mean_of(mix, lambda _, o: o * o) / osl
    # A request's context is uniform from its prompt's length to its full length.
    context = running_isl + running_osl / 2
    variance = mean_of(mix, lambda i, o: o * ((i + o / 2 - context) ** 2 + o * o / 12)) / osl
    prefilling_isl = mean_of(mix, lambda i, _: i * i) / isl
    position_variance = mean_of(mix, lambda i, _: i**3 / 3) / isl - (prefilling_isl / 2) ** 2
    return Tail(
        isl=isl,
        osl=osl,
        running_isl=running_isl,
        running_osl=running_osl,
        context_deviation=max(variance - osl * osl / 12, 0) ** 0.5,
        prefilling_isl=prefilling_isl,
        isl_deviation=max(isl * (prefilling_isl - isl), 0) ** 0.5,
        position_deviation=max(position_variance - isl * isl / 12, 0) ** 0.5,
        prompt_slices=_equal_slices(_rising(mix, lambda i, _: i), sum(mix.values())),
        longest_isl=percentile(mix, lambda i, _: i, fitting_share),
        longest=percentile(mix, lambda i, o: i + o, fitting_share),
    )


def _rising(mix: Mix, value: Callable[[float, float], float]) -> list[tuple[float, float]]:
    weights = defaultdict[float, float](float)
    for (isl, osl), weight in mix.items():
        weights[value(isl, osl)] += weight
    return sorted(weights.items())


def _equal_slices(rising: Iterable[tuple[float, float]], total_weight: float) -> tuple[float, ...]:
    means, start = [0.0] * _PROMPT_SLICES, 0.0
    for value, weight in rising:
        end = start + weight / total_weight * _PROMPT_SLICES
        for index in range(int(start), min(ceil(end), _PROMPT_SLICES)):
            means[index] += value * (min(end, index + 1) - max(start, index))
        start = end
    return tuple(means)
