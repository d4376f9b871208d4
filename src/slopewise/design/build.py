"""Scanning a table to make a `Design`: all rows are seen before any is encoded."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.coding import Variable, code_terms
from slopewise.design.complete import complete_rows
from slopewise.design.design import Design, Specification
from slopewise.design.encoding import (
    Encoding,
    learn_transforms,
    learn_variable,
    levels_in_use,
    recode,
)
from slopewise.errors import SlopewiseError, counted, quoted
from slopewise.formula.evaluate import Evaluator, direct_request, requests_of
from slopewise.formula.syntax import label
from slopewise.formula.terms import MAX_COEFFICIENTS, columns_named, has_dot, parse_formula
from slopewise.sources.columns import Column, Labels, Numbers
from slopewise.sources.files import open_table
from slopewise.sources.table import Chunk, Request, Table

_NO_ROWS = slice(0, 0)
_VERBATIM = re.compile(r"""C\((.+), *case *= *["']keep["']\)""")


def design_of(formula: str, data: Any, **roles: Any) -> Design:
    """`roles` are weights, cluster and time: each a column's name, its values, or None."""
    named = [column for column in roles.values() if isinstance(column, str)]
    spelt = columns_named(formula)
    table = open_table(data, list(dict.fromkeys(spelt + named)))
    names = {}
    for role, column in roles.items():
        if column is not None and not isinstance(column, str):
            table, column = table.with_column(f"{role}=", column), f"{role}="
        elif role == "cluster" and (spelt_exactly := _VERBATIM.fullmatch(column or "")):
            ids: Any = table.column(spelt_exactly[1].strip("`"), "verbatim")
            table = table.with_column(spelt_exactly[0], np.where(ids.missing(), np.nan, ids.codes))
        names[role] = column
    others: tuple[str, ...] = ()
    if has_dot(formula):
        spelling = {table.resolve(name): name for name in spelt}
        taken = {table.resolve(name) for name in named}
        others = tuple(spelling.get(name, name) for name in table.names if name not in taken)
    return build_design(Specification(parse_formula(formula, others), **names), table)


def _role_requests(specification: Specification) -> dict[Role, Request]:
    wanted: list[tuple[Role, str | None, Any]] = [
        (Role.WEIGHTS, specification.weights, "numbers"),
        (Role.CLUSTER, specification.cluster, "labels"),
        (Role.TIME, specification.time, "numbers"),
    ]
    return {role: (name, use) for role, name, use in wanted if name is not None}


def _without_rows(columns: Sequence[Column]) -> Column:
    if isinstance(columns[0], Numbers):
        return columns[0].take(_NO_ROWS)
    return replace(columns[0].take(_NO_ROWS), levels=levels_in_use(columns))  # type: ignore[arg-type]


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


def _reading_notices(table: Table, columns: dict[Request, Column]) -> list[str]:
    notices = [
        *table.notices,
        *(notice for column in columns.values() for notice in column.notices),
    ]
    if table.dialect.from_file:
        for name, _ in columns:
            if (heading := table.resolve(name)) != name:
                notices.append(f"The column headed {quoted(heading)} was taken for {quoted(name)}.")
    return list(dict.fromkeys(notices))


def _encode(
    chunk: Chunk, encoding: Encoding, response: Variable, roles: dict[Role, Request], table: Table
) -> dict[Any, Any]:
    values = encoding.encode(chunk, table.row_label)
    evaluator = Evaluator(chunk, encoding.transforms, table.row_label)
    if response.levels:
        labels: Any = evaluator.value(response.node)
        values[Role.RESPONSE] = recode(labels, response.levels, response.name, None).astype(float)
    else:
        values[Role.RESPONSE] = evaluator.numbers(response.node)
    return values | {role: values[request] for role, request in roles.items()}


def build_design(specification: Specification, table: Table) -> Design:
    formula, roles = specification.formula, _role_requests(specification)
    nodes = [formula.response, *formula.variables]
    requests = list(dict.fromkeys([*(r for n in nodes for r in requests_of(n)), *roles.values()]))
    for name, _ in requests:
        table.resolve(name)
    complete = complete_rows(table, requests, roles.get(Role.WEIGHTS), specification.excluded)
    n = sum(len(chunk.positions) for chunk in complete.chunks)

    columns = {r: _without_rows([chunk.columns[r] for chunk in complete.chunks]) for r in requests}
    if isinstance(columns.get(roles.get(Role.TIME)), Labels):  # type: ignore[arg-type]
        raise SlopewiseError(
            f"The time column {quoted(specification.time)} holds labels. Give numbers or dates."
        )
    for node in formula.variables:  # before any work on an ID's levels
        if isinstance(column := columns.get(direct_request(node)), Labels):  # type: ignore[arg-type]
            _check_factor(Variable(node, label(node), tuple(column.levels)), n)
    encoding = Encoding(columns, {}, {})
    chunks = [encoding.conform(chunk, table.row_label) for chunk in complete.chunks]
    transforms = learn_transforms(nodes, chunks, table.row_label)
    evaluators = [Evaluator(chunk, transforms, table.row_label) for chunk in chunks]
    response, *variables = [learn_variable(node, evaluators) for node in nodes]
    for variable in variables:
        _check_factor(variable, n)
    encoding = Encoding(columns, transforms, {variable.node: variable for variable in variables})
    return Design(
        specification,
        table,
        encoding,
        code_terms(formula, encoding.variables),
        response,
        tuple(_encode(chunk, encoding, response, roles, table) for chunk in chunks),
        n,
        complete.dropped,
        (*_reading_notices(table, columns), *complete.notices),
    )
