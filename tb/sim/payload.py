"""Converting between named fields in numpy and the bytes that travel on a stream."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ...common.errors import CheckFailed
from ...rtl.toolkit.ports import Field, PayloadSignal, StreamPort

Beat = dict[str, Any]
"""One transfer: an integer or an array for each field."""
Beats = dict[str, np.ndarray]
"""Many transfers: each field has one more leading axis."""


def _placed_fields(port: StreamPort) -> list[tuple[Field, int]]:
    """Each field with its bit offset in the record."""
    placed, start = [], 0
    for signal in port.signals:
        placed += [(field, start + field.offset) for field in signal.fields]
        start += 8 * signal.bytes
    return placed


def _dtype(field: Field) -> np.dtype:
    return np.min_scalar_type((1 << field.element_bits) - 1).newbyteorder("<")


def pack(port: StreamPort, beats: Mapping[str, Any], count: int) -> np.ndarray:
    """The records [count, bytes]. A field with no leading axis is the same in every beat.

    Keys that this build has no field for are ignored, so that one stimulus serves every build.
    """
    records = np.zeros((count, port.record_bytes), np.uint8)
    for field, offset in _placed_fields(port):
        given = np.asarray(beats[field.name])
        if given.size and not 0 <= int(given.min()) <= int(given.max()) < 1 << field.element_bits:
            raise ValueError(f"{field.name} does not fit {field.element_bits} bits")
        values = np.ascontiguousarray(np.broadcast_to(given, (count, *field.shape)), _dtype(field))
        values = values.reshape(count, prod(field.shape))
        raw = values.view(np.uint8)
        if offset % 8 == 0 and field.element_bits == 4 and values.shape[1] % 2 == 0:
            raw = raw[:, 0::2] | raw[:, 1::2] << 4
        elif offset % 8 or field.element_bits != 8 * values.itemsize:
            bits = np.unpackbits(raw.reshape(*values.shape, values.itemsize), axis=2, bitorder="little")
            bits = bits[:, :, : field.element_bits].reshape(count, values.shape[1] * field.element_bits)
            raw = np.packbits(np.pad(bits, ((0, 0), (offset % 8, 0))), axis=1, bitorder="little")
        records[:, offset // 8 : offset // 8 + raw.shape[1]] |= raw
    return records


def unpack(port: StreamPort, records: np.ndarray) -> Beats:
    beats, count = {}, len(records)
    for field, offset in _placed_fields(port):
        dtype, elements = _dtype(field), prod(field.shape)
        end = offset + elements * field.element_bits
        raw = records[:, offset // 8 : -(-end // 8)]
        if offset % 8 or field.element_bits != 8 * dtype.itemsize:
            bits = np.unpackbits(raw, axis=1, bitorder="little")[:, offset % 8 : offset % 8 + end - offset]
            padding = ((0, 0), (0, 0), (0, 8 * dtype.itemsize - field.element_bits))
            raw = np.packbits(np.pad(bits.reshape(count, elements, field.element_bits), padding), 2, "little")
        beats[field.name] = np.ascontiguousarray(raw).view(dtype).reshape(count, *field.shape)
    return beats


def padding_fault(signal: PayloadSignal, padding: int) -> str:
    return f"the padding {signal.name}[{signal.port_bits - 1}:{signal.bits}] is {padding:#x}, and must be zero"


def require_zero_padding(port: StreamPort, records: np.ndarray) -> None:
    end = 0
    for signal in port.signals:
        end += signal.bytes
        if signal.bits % 8 and (padding := int(records[:, end - 1].max(initial=0)) >> signal.bits % 8):
            raise CheckFailed(padding_fault(signal, padding))


def pack_beat(port: StreamPort, beat: Beat) -> bytes:
    """This is `pack` in Python's integers, since for a single beat numpy's calls cost more than their work."""
    record = 0
    for field, offset in _placed_fields(port):
        given, bits = np.asarray(beat[field.name]), field.element_bits
        if given.shape != field.shape:
            given = np.broadcast_to(given, (1, *field.shape))
        values = given.ravel().tolist()
        if values and not 0 <= min(values) <= max(values) < 1 << bits:
            raise ValueError(f"{field.name} does not fit {bits} bits")
        word = 0
        for value in reversed(values):
            word = word << bits | int(value)
        record |= word << offset
    return record.to_bytes(port.record_bytes, "little")


def unpack_beat(port: StreamPort, record: bytes) -> Beat:
    whole, beat = int.from_bytes(record, "little"), {}
    for field, offset in _placed_fields(port):
        bits = field.element_bits
        word, mask = whole >> offset, (1 << bits) - 1
        if field.shape:
            values = [word >> shift & mask for shift in range(0, prod(field.shape) * bits, bits)]
            beat[field.name] = np.array(values, _dtype(field)).reshape(field.shape)
        else:
            beat[field.name] = word & mask
    return beat


def split_beats(beats: Beats) -> list[Beat]:
    return [dict(zip(beats, values, strict=True)) for values in zip(*beats.values(), strict=True)]
