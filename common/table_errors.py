"""How far predictions are from a table's measurements. Commands that never load numpy need this too."""

from .schema import Document


class Errors(Document):
    """Absolute errors, as shares of the measured value."""

    rows: int
    median: float
    p90: float
