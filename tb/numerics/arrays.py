"""Reading and writing users' numpy files. Nothing is ever unpickled."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ...common.errors import InputError
from ...common.files import PathLike, protect_input, replacing

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"


def load_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` by name, or that of an `.npy` under the name of the file."""
    protect_input(path)
    try:
        with Path(path).open("rb") as file:
            if not file.read(len(_NPY_MAGIC)).startswith((_NPY_MAGIC, _ZIP_MAGIC)):
                raise InputError(f"{path} is not an .npy or .npz file; pickles are never read")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            arrays = {Path(path).stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = "holds pickled objects, which are never read" if "pickle" in str(error) else "is truncated or damaged"
        raise InputError(f"{path} {cause} ({' '.join(str(error).split())})") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is a zip file but not an .npz; a PyTorch checkpoint is a pickle, which is never read")
    return arrays


def save_array(path: PathLike, array: np.ndarray) -> None:
    with replacing(path) as file:
        np.save(file, array, allow_pickle=False)
