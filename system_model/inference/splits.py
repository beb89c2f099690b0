"""Every decode pool that a sweep tries, as arrays, and the prefill pool and the load that suit each."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple, Self, cast

import numpy as np

from ..constants.search import WORKER_COUNT_BITS
from ..costs.numbers import Number
from ..forward.layout import Layout
from .batch_table import BatchTable
from .closed_loop import SteadyState
from .pools import DecodePool, JoinedPools, PrefillPool, join_pools, user_limits, users_for_batch
from .stacking import stack


class Limits(NamedTuple):
    ttft_s: float
    tpot_s: float

    def most_users(self, requests_per_s: Number, osl: float) -> Number:
        """By Little's law, more users than this cannot all be served at this rate within the limits."""
        return requests_per_s * (self.ttft_s + (osl - 1) * self.tpot_s) if inf not in self else inf

    def met_by(self, latencies: JoinedPools | SteadyState) -> Number:
        return (latencies.ttft_s <= self.ttft_s) & (latencies.tpot_s <= self.tpot_s)


class Decoder(NamedTuple):
    layout: Layout
    pool: DecodePool
    """Its curve reaches the largest load that fits, and its cache arrives over NVLink."""
    network_transfer_s: float


class Splits(NamedTuple):
    """An entry for each decoder, each of its loads, and each count of workers."""

    layouts: np.ndarray
    workers: np.ndarray
    pool: DecodePool
    """`running` is the most users that each worker may have, and `curve` is a `BatchTable`."""
    network_transfer_s: np.ndarray
    smaller_load: np.ndarray
    """The load before this one on the decoder's ladder, or 0."""

    @classmethod
    def of(cls, decoders: Sequence[Decoder], gpus: int) -> Self:
        entries = [
            (index, count, smaller, load)
            for index, (layout, pool, _) in enumerate(decoders)
            for count in _worker_counts(gpus // layout.gpus)
            for smaller, load in pairwise((0, *pool.curve.batches))
        ]
        which, workers, smaller_loads, loads = np.array(entries).T
        pools = stack([decoder.pool for decoder in decoders])
        pools = pools._replace(curve=BatchTable(*map(np.array, pools.curve)))
        pool = _take(pools, which)._replace(running=loads.astype(float))
        layouts, _, transfers_s = zip(*decoders, strict=True)
        return cls(np.array(layouts)[which], workers.astype(float), pool, np.array(transfers_s)[which], smaller_loads)

    @property
    def gpus(self) -> np.ndarray:
        return self.workers * self.pool.gpus

    def where(self, is_chosen: np.ndarray) -> "Splits":
        chosen = np.flatnonzero(is_chosen)
        return Splits._make(_take(each, chosen) if isinstance(each, DecodePool) else each[chosen] for each in self)

    def over_network(self) -> "Splits":
        return self._replace(pool=self.pool._replace(transfer_s=self.network_transfer_s))

    def fill(self, prefill: PrefillPool, least: np.ndarray, most: np.ndarray, limits: Limits) -> Iterator["Loaded"]:
        """The most prefill workers that keep the TPOT within its limit when they are busy, and then one more.

        More of them always raise the throughput, and with it the decode workers' batch. The extra one has time to
        spare, since it gets only the users who bring the TPOT to its limit.
        """
        loaded = self._load(prefill, most, limits.ttft_s)
        too_slow = (loaded.joined.tpot_s > limits.tpot_s) & (self.pool.curve.tpots_s[0] <= limits.tpot_s)
        if not too_slow.any():
            yield loaded
            return
        low, high = np.where(too_slow, least, most), np.maximum(most - too_slow, least)
        while (open_ := low < high).any():
            middle = np.ceil((low + high) / 2)
            is_quick = self.where(open_)._load(prefill, middle[open_], limits.ttft_s).joined.tpot_s <= limits.tpot_s
            low[open_] = np.where(is_quick, middle[open_], low[open_])
            high[open_] = np.where(is_quick, high[open_], middle[open_] - 1)
        yield (loaded := self._load(prefill, low, limits.ttft_s))
        fewest_too_slow = low + (loaded.joined.tpot_s <= limits.tpot_s)
        yield self.where(too_slow)._hold_back(prefill, fewest_too_slow[too_slow], limits)

    def feed(self, prefill: PrefillPool, limits: Limits) -> "Loaded":
        """With one prefill worker, whose rate differs between the entries.

        The users are few enough to keep the TPOT within its limit at any rate, so a higher rate never does harm.
        """
        return self._within_tpot(prefill, inf, limits.tpot_s)._load(prefill, np.ones_like(self.workers), limits.ttft_s)

    def _hold_back(self, prefill: PrefillPool, counts: np.ndarray, limits: Limits) -> "Loaded":
        capped = self._within_tpot(prefill, counts * prefill.requests_per_s, limits.tpot_s)
        return capped._load(prefill, counts, limits.ttft_s)

    def _within_tpot(self, prefill: PrefillPool, capacity: Number, tpot_s: float) -> "Splits":
        """With no more users than keep this TPOT, beside a prefill pool of `capacity` requests a second."""
        pool = self.pool
        batch = np.minimum(cast("BatchTable", pool.curve).batch_within(tpot_s), pool.running)
        users = users_for_batch(prefill, capacity, pool, self.workers, batch, tpot_s)
        return self._replace(pool=pool._replace(running=np.clip(np.floor(users), 1, pool.running)))

    def _load(self, prefill: PrefillPool, counts: np.ndarray, max_ttft_s: float) -> "Loaded":
        """Users that would only lengthen the prefill pool's queue, or break the TTFT's limit, are left out."""
        saturating, in_time = user_limits(prefill, counts, self.pool, self.workers, max_ttft_s)
        users = np.minimum(np.ceil(saturating / self.workers), np.floor(in_time / self.workers))
        users = np.clip(users, 1, self.pool.running)
        pool = self.pool._replace(running=users)
        return Loaded(self, counts, users, join_pools(prefill, counts, pool, self.workers, users * self.workers))


class Loaded(NamedTuple):
    """Some splits with their prefill pools and their users."""

    splits: Splits
    prefill_workers: np.ndarray
    users: np.ndarray
    """Those of each decode worker."""
    joined: JoinedPools


def _take(pool: DecodePool, chosen: np.ndarray) -> DecodePool:
    curve = cast("BatchTable", pool.curve).take(chosen)
    rest = (column[chosen] for column in (pool.gpus, pool.running, pool.osl, pool.transfer_s))
    return DecodePool._make([curve, *rest, ()])


def _worker_counts(most: int) -> list[int]:
    """Every small count, and large ones in steps that don't depend on `most`."""
    counts, count = [], 1
    while count <= most:
        counts.append(count)
        count += 1 << max(count.bit_length() - WORKER_COUNT_BITS, 0)
    return counts
