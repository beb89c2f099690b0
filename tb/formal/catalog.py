"""The proofs of each block, and of the stream toolkit that all blocks are made of."""

from . import counted_write, streams, tile_scheduler
from .proof import Proof

PROOFS: dict[str, list[Proof]] = {
    "streams": streams.PROOFS,
    "counted_write": counted_write.PROOFS,
    "tile_scheduler": tile_scheduler.PROOFS,
}
