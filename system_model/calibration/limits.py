"""Which fitted constants ended at the edge of what is physical."""

from collections.abc import Iterable
from math import isclose

from ..constants.calibration_file import CalibrationFile
from ..constants.fitted import Fitted

_NEAR = 0.01
"""The solver stays inside the limits, and stops a little short of one that it is pressing against."""


def constants_at_limit(
    file: CalibrationFile, kinds: Iterable[type[Fitted]], before: CalibrationFile | None = None
) -> list[str]:
    """As FAMILY.OWNER.NAME. A set of constants that the fit carried over from `before` is left out."""
    limits = {kind.family: kind.limits() for kind in kinds}
    return [
        f"{family}.{owner}.{name}"
        for family, owners in file.constants.items()
        for owner, values in owners.items()
        if before is None or values is not before.constants.get(family, {}).get(owner)
        for name, value in values.items()
        if any(isclose(value, limit, rel_tol=_NEAR) for limit in limits.get(family.partition(".")[0], {}).get(name, ()))
    ]
