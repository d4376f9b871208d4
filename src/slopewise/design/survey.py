"""The first pass over a table in pieces. It counts the rows, and often does the fit's sums too."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.design.blocks import Block, Role, Values, cut
from slopewise.design.complete import Census, Screen
from slopewise.design.design import Design
from slopewise.design.tallies import Tally
from slopewise.errors import attempt
from slopewise.numerics import Array
from slopewise.numerics.parallel import add, map_ordered, merge_all
from slopewise.sources.pieces import Piece
from slopewise.sources.scan import Scan
from slopewise.sources.table import Chunk


@dataclass(frozen=True)
class Guess:
    """The design as the first rows suggest it. It holds unless a level proves to be unused."""

    design: Design
    encode: Callable[[Chunk], Values]


@dataclass(frozen=True)
class Survey:
    census: Census
    counts: list[int]  # of complete rows in each piece
    sums: tuple[Array, Tally] | tuple[Array] | None  # cross-products, and a yes/no response
    guessed: bool  # the guess could encode every row

    def __add__(self, later: "Survey") -> "Survey":
        return Survey(
            self.census + later.census,
            self.counts + later.counts,
            merge_all(add, [self.sums, later.sums]),
            self.guessed and later.guessed,
        )


def survey(scan: Scan, screen: Screen, guess: Guess | None) -> Survey:
    design, shift, two_valued = None, np.zeros(0), False
    encode = guess and guess.encode
    if guess:
        shift, two_valued = guess.design.shift(), not guess.design.tally(Role.RESPONSE).has_between
        design = guess.design.edited(lambda values: Block.of(values).take(np.zeros(0, int)).values)

    def sums(block: Block) -> tuple[Array, Tally] | tuple[Array]:
        assert design
        products = design.products(block, shift)
        return (products, Tally.of(block[Role.RESPONSE], 0)) if two_valued else (products,)

    def work(pieces: Iterable[Piece]) -> Survey:
        census, counts, guessed = Census(), list[int](), encode is not None

        def encoded() -> Iterator[Block]:
            nonlocal census, guessed
            for piece in pieces:
                counts.append(0)
                for chunk in scan.chunks(piece):
                    complete, own = screen(chunk, piece.notices)
                    start, census = census.kept, census + own
                    counts[-1] += own.kept
                    if encode and guessed:
                        guessed = False
                        with attempt():  # the next pass will say what is wrong, and where
                            yield Block.of(encode(complete), start)
                            guessed = True

        blocks = cut(encoded(), design.block_rows if design else 1)
        found = merge_all(add, map_ordered(sums, blocks))
        return Survey(census, counts, found, guessed)

    return scan.passes.fold(work)
