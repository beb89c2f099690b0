"""The unrounded value of a dot product, against which an error bound is measured."""

from dataclasses import dataclass
from math import fsum

import numpy as np

from ..common.profiles import Datapath
from .numbers import Flags, decode
from .tensor_core import Product, terms_at


@dataclass(frozen=True)
class ExactSums:
    finite_part: np.ndarray
    """The sum of the finite terms, rounded once to float64."""
    positive: np.ndarray
    negative: np.ndarray
    """The magnitudes of the terms of each sign, summed. An infinite term makes its side infinite."""
    nan: Flags
    terms: int

    @classmethod
    def of(cls, terms: np.ndarray) -> "ExactSums":
        """The last axis of `terms` is summed."""
        finite = np.where(np.isfinite(terms), terms, 0.0)
        total = np.array([fsum(row) for row in finite.reshape(-1, terms.shape[-1]).tolist()]).reshape(terms.shape[:-1])
        with np.errstate(over="ignore"):
            positive, negative = (np.where(signed > 0, signed, 0.0).sum(axis=-1) for signed in (terms, -terms))
        nan = np.isnan(terms).any(axis=-1) | (np.isinf(positive) & np.isinf(negative))
        return cls(total, positive, negative, nan, terms.shape[-1])

    @property
    def value(self) -> np.ndarray:
        kinds = [self.nan, np.isinf(self.positive), np.isinf(self.negative)]
        return np.select(kinds, [np.nan, np.inf, -np.inf], self.finite_part)


def exact_sums(product: Product, datapath: Datapath) -> ExactSums:
    """Of c and the products, for each output. float64 holds every product exactly."""
    product = product.padded(datapath)
    terms = terms_at(product, np.arange(product.a.k), datapath.arithmetic)
    values = np.ldexp(terms.significand.astype(np.float64), terms.exponent - terms.fraction_bits)
    values = np.select([terms.nan, terms.infinite], [np.nan, np.copysign(np.inf, terms.significand)], values)
    values[product.rows_with_bad_metadata(datapath.arithmetic)] = np.nan
    return ExactSums.of(np.concatenate([values, decode(product.c, product.mode.result)[..., None]], axis=-1))
