"""Join pieces that are too small to be worth a back end's time, or smaller than their state."""

from collections.abc import Iterable, Iterator
from typing import Any

from mgreduce.backends.piece import Piece

# Copying a piece of this size costs less than giving it to a back end by itself.
SMALL_BYTES = 256 << 10
JOINED_BYTES = 4 << 20


def coalesced(pieces: Iterable[Piece], thick_bytes: int, in_order: bool) -> Iterator[Piece]:
    """Pieces that share their outputs. With `in_order`, only neighbours are joined."""
    waiting: dict[Any, list[Piece]] = {}
    held = 0
    for piece in pieces:
        if piece.nbytes >= max(SMALL_BYTES, thick_bytes):
            yield piece
            del piece  # so that the next can have its memory
            continue
        form = piece.form, in_order and piece.origin[1:]
        run = in_order and waiting.get(form)
        if run and run[-1].origin[0] + run[-1].reduced_shape[0] != piece.origin[0]:
            yield Piece.joined(waiting.pop(form))
        waiting.setdefault(form, []).append(piece)
        held += piece.nbytes
        if held >= max(JOINED_BYTES, thick_bytes):
            yield from map(Piece.joined, waiting.values())
            waiting, held = {}, 0
    yield from map(Piece.joined, waiting.values())
