"""Files of recorded tensor-core outputs: our `.npz` layout, and MATLAB-tensor-core's text files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np

from ...common.errors import InputError, look_up
from ...common.files import PathLike, read_text
from ...common.formats import FORMATS, FP32, TF32, Format
from ...common.profiles import arithmetic_for
from ...golden.numbers import decode, encode
from ...golden.operands import Operand, checked_codes
from ...golden.tensor_core import Product
from .arrays import load_arrays

_MATLAB_RESULTS = re.compile(r"d_(?P<gpu>.+)_(?P<result>fp16|fp32)\.txt", re.IGNORECASE)
_MATLAB_PROFILES = {
    "v100": "volta", "a100": "ampere", "a2": "ampere", "ada": "ada", "l40s": "ada",
    "h100": "hopper", "h200": "hopper", "b200": "blackwell",
}  # fmt: skip
_MAX_TEXT_BYTES = 256 << 20


@dataclass(frozen=True)
class Vectors:
    product: Product
    d: np.ndarray
    profile: str
    through_mma_sync: bool = False
    """Measured through `mma.sync`, which widens FP8 to FP16 and does not use the FP8 datapath."""


def find_vector_files(paths: Iterable[PathLike]) -> list[Path]:
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        inside = [p for p in sorted(path.rglob("*")) if p.suffix == ".npz" or _MATLAB_RESULTS.fullmatch(p.name)]
        if path.is_dir() and not inside:
            raise InputError(f"{path} holds no vector files: neither *.npz nor d_<GPU>_<format>.txt")
        found += inside if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def load_vectors(path: Path) -> Vectors:
    try:
        vectors = _load_matlab(path) if path.suffix == ".txt" else _load_npz(path)
        arithmetic_for(vectors.profile, vectors.product.mode)
    except InputError as error:
        names_a_file = str(error).removeprefix("cannot read ").startswith((str(path), f"{path.parent}/"))
        if names_a_file:
            raise
        raise InputError(f"{path}: {error}") from error
    return vectors


def _load_npz(path: Path) -> Vectors:
    arrays = load_arrays(path)
    wanted = ["a", "b", "c", "d", "a_format", "b_format", "d_format", "profile"]
    scaled = {"sa", "sb", "scale_format"}
    if scaled & arrays.keys():
        wanted += sorted(scaled)
    if missing := [key for key in wanted if key not in arrays]:
        raise InputError(f"it has no {', '.join(missing)}")
    for key in "abcd":
        if arrays[key].ndim != 3:
            raise InputError(f"{key} must have three axes, not the shape {arrays[key].shape}")

    def text(key: str) -> str:
        if arrays[key].size != 1 or arrays[key].dtype.kind not in "SU":
            raise InputError(f"{key} must be one string")
        return arrays[key].astype(str).item().strip().lower()

    def named_format(key: str) -> Format:
        return look_up(key, text(key), FORMATS)

    scale = named_format("scale_format") if "scale_format" in arrays else None
    if scale and f"{scale.name}x32" in FORMATS and arrays["a"].shape[-1] > scale.elements_per_scale:
        # A file tells the length of a scale's block by its shapes alone.
        wide = FORMATS[f"{scale.name}x32"]
        scale = wide if arrays["sa"].shape[-1:] == (ceil(arrays["a"].shape[-1] / wide.elements_per_scale),) else scale
    a, b = (Operand(arrays[s], named_format(f"{s}_format"), arrays.get(f"s{s}"), scale) for s in "ab")
    result = named_format("d_format")
    product = Product.of(a, b, arrays["c"], result)
    if arrays["d"].shape != product.c.shape:
        raise InputError(f"d must have the shape {product.c.shape}, not {arrays['d'].shape}")
    return Vectors(product, checked_codes("d", arrays["d"], result.bits), text("profile"))


def _load_matlab(d_path: Path) -> Vectors:
    name = _MATLAB_RESULTS.fullmatch(d_path.name)
    if name is None:
        raise InputError("name a d_<GPU>_<format>.txt file, or the folder that holds one")
    profile = look_up("GPU", name["gpu"].lower(), _MATLAB_PROFILES)
    result = FORMATS[name["result"].lower()]
    a_path, b_path, c_path = (_sibling(d_path, f"{letter}_{name['gpu']}_*.txt") for letter in "abc")
    a, b = (_operand(path) for path in (a_path, b_path))
    c, d = (_read_words(path, "[01]{32}", 2, "32 binary digits") for path in (c_path, d_path))
    if not a.codes.shape[0] == b.codes.shape[0] == len(c) == len(d) or {c.shape[1], d.shape[1]} != {1}:
        raise InputError(
            f"a, b, c and d need one case a line; they have {len(a.codes)}, {len(b.codes)}, {c.size} and {d.size}"
        )
    if result != FP32:
        c, d = (encode(decode(words, FP32), result) for words in (c, d))

    # How the authors measured FP8; docs/reference/data.md has the details.
    fp8 = a.format.bits == 8
    if fp8 and profile == "hopper" and result == FP32:
        c = np.zeros_like(c)
    through_mma_sync = fp8 and (profile == "blackwell" or (profile == "hopper" and result != FP32))
    return Vectors(Product.of(a, b, c[:, None], result), d[:, None], profile, through_mma_sync)


def _sibling(path: Path, pattern: str) -> Path:
    found = sorted(path.parent.glob(pattern))
    if pattern.startswith("c_") and len(found) > 1:
        found = [candidate for candidate in found if candidate.stem.lower().endswith("fp32")]
    if len(found) != 1:
        raise InputError(f"it needs exactly one {pattern} beside it, and there are {len(found)}")
    return found[0]


def _operand(path: Path) -> Operand:
    fmt = look_up("format", path.stem.rpartition("_")[2].lower(), FORMATS)
    words = _read_words(path, "[0-9a-fA-F]{8}", 16, "8 hexadecimal digits")
    if fmt == TF32:
        return Operand(words[:, None], fmt)
    values = decode(words, FP32)
    codes = encode(values, fmt)
    for case, column in np.argwhere((decode(codes, fmt) != values) & ~np.isnan(values)):
        raise InputError(f"{path}, case {case + 1}: {words[case, column]:08x} is no {fmt.name} value")
    return Operand(codes[:, None], fmt)


def _read_words(path: Path, pattern: str, base: int, description: str) -> np.ndarray:
    rows: list[list[int]] = []
    for number, line in enumerate(read_text(path, max_bytes=_MAX_TEXT_BYTES).split("\n"), 1):
        words = line.split()
        for word in words:
            if not re.fullmatch(pattern, word):
                raise InputError(f"{path}, line {number}: {word[:40]!r} is not {description}")
        if words and rows and len(words) != len(rows[0]):
            raise InputError(f"{path}, line {number}: {len(words)} words, where earlier lines have {len(rows[0])}")
        if words:
            rows.append([int(word, base) for word in words])
    if not rows:
        raise InputError(f"{path} is empty")
    return np.array(rows, np.uint32)
