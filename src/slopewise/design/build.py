"""Scanning a table to make a `Design`: all rows are seen before any is encoded."""

import functools
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Role, Values
from slopewise.design.coding import Variable, code_terms
from slopewise.design.complete import Census, Screen
from slopewise.design.design import Design, Specification
from slopewise.design.encoding import EachChunk, Encoding, learn_transforms, learn_variable, recode
from slopewise.design.stores import Held, Stream
from slopewise.design.survey import Guess, survey
from slopewise.errors import SlopewiseError, attempt, counted, quoted
from slopewise.formula.evaluate import Evaluator, direct_request, learning_calls, requests_of
from slopewise.formula.syntax import label
from slopewise.formula.terms import MAX_COEFFICIENTS, columns_named, has_dot, parse_formula
from slopewise.sources.columns import Labels, Use
from slopewise.sources.files import open_table
from slopewise.sources.pieces import Piece, most_held_cells
from slopewise.sources.scan import Scan, scan_of
from slopewise.sources.table import Chunk, Request, Table

_VERBATIM = re.compile(r"""C\((.+), *case *= *["']keep["']\)""")


def design_of(formula: str, data: Any, **roles: Any) -> Design:
    """`roles` are weights, cluster and time: each a column's name, its values, or None."""
    named = [_request(column, "labels")[0] for column in roles.values() if isinstance(column, str)]
    spelt = columns_named(formula)
    table = open_table(data, list(dict.fromkeys(spelt + named)))
    names = {}
    for role, column in roles.items():
        if column is not None and not isinstance(column, str):
            table, column = table.with_column(f"{role}=", column), f"{role}="
        names[role] = column
    others: tuple[str, ...] = ()
    if has_dot(formula):
        spelling = {table.resolve(name): name for name in spelt}
        taken = {table.resolve(name) for name in named}
        others = tuple(spelling.get(name, name) for name in table.names if name not in taken)
    return build_design(Specification(parse_formula(formula, others), **names), table)


def _request(name: str, use: Use) -> Request:
    exact = _VERBATIM.fullmatch(name) if use == "labels" else None
    return (exact[1].strip("`"), "verbatim") if exact else (name, use)


def _role_requests(specification: Specification) -> dict[Role, Request]:
    wanted: list[tuple[Role, str | None, Use]] = [
        (Role.WEIGHTS, specification.weights, "numbers"),
        (Role.CLUSTER, specification.cluster, "labels"),
        (Role.TIME, specification.time, "numbers"),
    ]
    return {role: _request(name, use) for role, name, use in wanted if name is not None}


def _check_factor(variable: Variable, n: int) -> None:
    name, count = quoted(variable.name), len(variable.levels)
    if count == 1:
        raise SlopewiseError(
            f"{name} is {quoted(variable.levels[0])} in all {counted(n, 'row')} used, so it has "
            "no effect to estimate. Leave it out of the formula."
        )
    if count > MAX_COEFFICIENTS or count >= n > 2:
        raise SlopewiseError(
            f"{name} has {count:,} levels in {n:,} rows ({quoted(variable.levels[0])}, "
            f"{quoted(variable.levels[1])}, ...); a factor needs fewer levels than rows and at "
            f"most {MAX_COEFFICIENTS:,}. If it is an ID, leave it out (y ~ . - {variable.node}) or "
            "pass it as cluster=."
        )


def _reading_notices(table: Table, census: Census) -> list[str]:
    columns = census.columns
    own = [notice for column in columns.values() for notice in column.notices]
    notices = [*table.notices, *census.remarks, *own]
    if table.dialect.from_file:
        for name, _ in columns:
            if (heading := table.resolve(name)) != name:
                notices.append(f"The column headed {quoted(heading)} was taken for {quoted(name)}.")
    return list(dict.fromkeys(notices))


@dataclass(frozen=True)
class _Encoder:
    """From complete rows to everything that a block holds."""

    encoding: Encoding
    response: Variable
    roles: dict[Role, Request]

    def __call__(self, complete: Chunk) -> Values:
        chunk, response = self.encoding.conform(complete), self.response
        values = self.encoding.encode(chunk)
        evaluator = Evaluator(chunk, self.encoding.transforms, chunk.row_label)
        if response.levels:
            labels: Any = evaluator.value(response.node)
            values[Role.RESPONSE] = recode(labels, response.levels, response.name, None).astype(
                float
            )
        else:
            values[Role.RESPONSE] = evaluator.numbers(response.node)
        return values | {role: values[request] for role, request in self.roles.items()}


def _screened(screen: Screen, encoder: _Encoder, chunk: Chunk) -> Values:
    return encoder(screen.complete(chunk)[0])


def _learnt(
    specification: Specification, table: Table, census: Census, example: Chunk, each: EachChunk
) -> tuple[Design, _Encoder]:
    """The design that the counted rows call for, holding only the `example` ones."""
    formula, roles = specification.formula, _role_requests(specification)
    notices, columns, n = census.notices(), census.columns_in_use(), census.kept
    if Role.TIME in roles and isinstance(columns[roles[Role.TIME]], Labels):
        raise SlopewiseError(
            f"The time column {quoted(specification.time)} holds labels. Give numbers or dates."
        )
    for node in formula.variables:  # before any work on an ID's levels
        if (request := direct_request(node)) and isinstance(column := columns[request], Labels):
            _check_factor(Variable(node, label(node), tuple(column.levels)), n)
    conform, nodes = Encoding(columns, {}, {}).conform, [formula.response, *formula.variables]

    def each_conformed(summarise: Callable[[Chunk], Any]) -> list[Any]:
        return each(lambda chunk: summarise(conform(chunk)))

    transforms, example = learn_transforms(nodes, each_conformed), conform(example)
    response, *variables = [
        learn_variable(node, transforms, example, each_conformed) for node in nodes
    ]
    for variable in variables:
        _check_factor(variable, n)
    encoding = Encoding(columns, transforms, {variable.node: variable for variable in variables})
    encoder = _Encoder(encoding, response, roles)
    design = Design(
        table,
        Held(encoder(example)),
        specification,
        encoding,
        code_terms(formula, encoding.variables),
        response,
        len(getattr(columns[roles[Role.CLUSTER]], "levels", ())) if Role.CLUSTER in roles else 0,
        census.incomplete + census.weightless,
        (*_reading_notices(table, census), *notices),
    )
    return design, encoder


def _guess(specification: Specification, table: Table, head: Chunk, census: Census) -> Guess | None:
    formula = specification.formula
    learns = any(any(learning_calls(node)) for node in (formula.response, *formula.variables))
    in_use = {request: np.ones_like(used) for request, used in census.in_use.items()}
    with attempt():
        if census.kept and not learns:
            hoped = replace(census, kept=sys.maxsize, in_use=in_use)
            return Guess(*_learnt(specification, table, hoped, head, lambda step: [step(head)]))
    return None


def _streamed(specification: Specification, table: Table, scan: Scan, screen: Screen) -> Design:
    passes, source = scan.passes, scan.passes.source
    if specification.excluded and source.is_remote:  # workers must know where their rows start
        passes.measured()
    head, seen = screen(next(scan.chunks(passes.head)))
    guess = _guess(specification, table, head, seen)
    found = survey(scan, screen, guess)

    def each(summarise: Callable[[Chunk], Any]) -> list[Any]:
        def work(pieces: Iterable[Piece]) -> list[Any]:
            chunks = (screen.complete(c)[0] for piece in pieces for c in scan.chunks(piece))
            return [summarise(chunk) for chunk in chunks if len(chunk.positions)]

        return passes.fold(work)

    design, encoder = _learnt(specification, table, found.census, head, each)
    may_hold = not (source.streams or source.is_remote)
    is_light = may_hold and found.census.kept * len(scan.rules) <= most_held_cells()
    stream = Stream(
        scan, functools.partial(_screened, screen, encoder), np.array(found.counts), is_light
    )
    if design.n:
        stream.remember(np.arange(design.n), design.head(design.n))
    held = guess and (guess.design.variables, guess.design.response) == (
        design.variables,
        design.response,
    )
    if not (guess and held and found.guessed and found.sums):
        return replace(design, store=stream)
    stream.memo["tallies"] = dict(zip([Role.RESPONSE], found.sums[1:]))
    return replace(design, store=stream, first_sums=(guess.design.shift(), found.sums[0]))


def build_design(specification: Specification, table: Table) -> Design:
    formula, roles = specification.formula, _role_requests(specification)
    nodes = [formula.response, *formula.variables]
    requests = list(dict.fromkeys([*(r for n in nodes for r in requests_of(n)), *roles.values()]))
    for name, _ in requests:
        table.resolve(name)
    screen = Screen(roles.get(Role.WEIGHTS), np.array(specification.excluded, int))
    if scan := scan_of(table, requests):
        return _streamed(specification, table, scan, screen)
    chunk, census = screen(table.chunk(requests))
    return _learnt(specification, table, census, chunk, lambda step: [step(chunk)])[0]
