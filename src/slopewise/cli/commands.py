"""The commands and their help. No numerical library loads until one of them runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import slopewise
from slopewise.cli.options import (
    Fitting,
    Formula,
    Label,
    Output,
    Reps,
    Seed,
    Source,
    Stated,
    Strict,
    option,
    with_groups,
)

if TYPE_CHECKING:
    from slopewise.cli.session import Destination
    from slopewise.model import Model

app = typer.Typer(
    help="Regression inference that you can trust. Start with:\n\n"
    "\b\n  slopewise report example:engel 'food ~ income' -o report.html",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _command(example: str) -> Any:
    return lambda function: app.command(
        function.__name__, epilog=f"\b\nExample:\n  slopewise {function.__name__} {example}"
    )(with_groups(function))


def _start(
    source: Source, formula: str, fitting: Fitting, out: Output, *inputs: str
) -> tuple["Model", "Destination"]:
    from slopewise.cli import session

    destination = session.Destination.of(out, source.data, *inputs)
    return session.fit(source, formula, fitting), destination


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"slopewise {slopewise.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


@_command("example:engel 'food ~ income' -o report.html")
def report(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    stated: Stated,
    output: Annotated[
        Path, option("A .html, .md or .tex file. Default: report.html.", "FILE", "--output", "-o")
    ] = Path("report.html"),
    reps: Reps = None,
    seed: Seed = None,
    strict: Strict = False,
) -> None:
    """Write the whole analysis as one file."""
    from slopewise.cli.checking import write_report

    if write_report(source, formula, fitting, output, stated.study(), reps, seed) and strict:
        raise typer.Exit(1)


@_command("example:penguins 'body_mass_g ~ species + sex'")
def fit(source: Source, formula: Formula, fitting: Fitting, out: Output) -> None:
    """Fit the model and print its coefficients."""
    from slopewise.cli.session import show_fit

    show_fit(*_start(source, formula, fitting, out))


@_command("example:engel 'food ~ income' --unit income=francs")
def explain(
    source: Source, formula: Formula, fitting: Fitting, stated: Stated, out: Output
) -> None:
    """Say what the model shows, in plain words."""
    model, destination = _start(source, formula, fitting, out)
    destination.write(model.explain(**stated.study()), [model])


@_command("example:engel 'food ~ income' --random-sample")
def check(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    stated: Stated,
    out: Output,
    strict: Strict = False,
) -> None:
    """Grade each condition by its size and its consequence."""
    model, destination = _start(source, formula, fitting, out)
    checks = model.check(**stated.study())
    from slopewise.cli.checking import in_shell_terms

    destination.write(in_shell_terms(checks), [model])
    if strict and checks.serious:
        raise typer.Exit(1)


@_command("example:engel 'food ~ income' --seed 1")
def bootstrap(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    method: Annotated[
        str | None,
        option("pairs, residual, wild, parametric, cluster, wild_cluster or block.", "NAME"),
    ] = None,
    interval: Annotated[
        str | None, option("t, equal_t, percentile, basic, bca or inverted.", "KIND")
    ] = None,
    wild_weights: Annotated[str | None, option("rademacher or webb.", "KIND")] = None,
    block_length: Annotated[int | None, option("Times in each moving block.", "N")] = None,
    reps: Reps = None,
    seed: Seed = None,
) -> None:
    """Resample the data for intervals."""
    model, destination = _start(source, formula, fitting, out)
    result = model.bootstrap(
        method, seed=seed, weights=wild_weights, block_length=block_length, **_given(reps=reps)
    )
    records, notices = result.summary(interval)
    destination.write(
        result.describe(interval),
        [model],
        records=records,
        notices=[*result.notices, *notices],
        method=result.method,
        seed=result.seed,
    )


@_command("example:penguins 'body_mass_g ~ sex' --seed 1")
def permute(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    term: Annotated[list[str] | None, option("A term to test. Default: each one.", "TERM")] = None,
    whole: Annotated[bool, option("Test all terms at once.", None, "--whole")] = False,
    within: Annotated[str | None, option("Rearrange only within these strata.", "COLUMN")] = None,
    alternative: Annotated[str, option("two-sided, less or greater.", "SIDE")] = "two-sided",
    reps: Reps = None,
    seed: Seed = None,
) -> None:
    """Test terms by rearranging the data."""
    model, destination = _start(source, formula, fitting, out)
    result = model.permutation_test(
        None if whole else term or "each",
        seed=seed,
        alternative=alternative,
        within=within,
        **_given(reps=reps),
    )
    destination.write(result, [model], seed=result.seed)


@_command("example:engel 'food ~ income' --seed 1")
def inference(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    reps: Reps = None,
    seed: Seed = None,
) -> None:
    """Set theory and simulation side by side."""
    model, destination = _start(source, formula, fitting, out)
    result = model.inference(reps=reps, seed=seed)
    destination.write(result, [model], verdict=result.verdict, seed=result.seed)


@_command("example:engel 'food ~ income'")
def influence(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    label: Label = None,
    without: Annotated[
        str | None,
        option("Compare with the fit without the rows that meet this condition.", "'x > 3'"),
    ] = None,
) -> None:
    """List unusual rows, and refit without them."""
    model, destination = _start(source, formula, fitting, out)
    destination.write(
        model.with_and_without(without, label=label) if without else model.influence(label=label),
        [model],
    )


@_command("example:penguins 'body_mass_g ~ species * sex'")
def anova(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    type: Annotated[str, option("Default: 2.", "1|2|3|overall")] = "2",
) -> None:
    """Test whole terms in an analysis of variance."""
    model, destination = _start(source, formula, fitting, out)
    destination.write(model.anova(type=type), [model])


@_command("example:engel 'food ~ income' --at income=900")
def predict(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    rows: Annotated[
        str | None,
        typer.Argument(
            metavar="[NEW]", help="A file of new rows. Default: DATA.", show_default=False
        ),
    ] = None,
    new: Annotated[str | None, option("The same as NEW.", "FILE")] = None,
    at: Annotated[
        list[str] | None, option("A value to predict at; repeat for more.", "COLUMN=VALUE")
    ] = None,
    interval: Annotated[str, option("mean (the default), prediction or none.", "KIND")] = "mean",
    scale: Annotated[str, option("model (the default), original or link.", "SCALE")] = "model",
) -> None:
    """Predict for new rows, with intervals."""
    from slopewise.cli.predictions import show_predictions

    model, destination = _start(source, formula, fitting, out, *filter(None, [new or rows]))
    show_predictions(
        model,
        source,
        new or rows,
        at or [],
        None if interval == "none" else interval,
        scale,
        destination,
    )


@_command("example:engel 'food ~ income'")
def boxcox(source: Source, formula: Formula, fitting: Fitting, out: Output) -> None:
    """Find the power of the response that fits best."""
    model, destination = _start(source, formula, fitting, out)
    destination.write(model.boxcox(), [model])


@_command("example:penguins 'body_mass_g ~ .' --criterion aic")
def select(
    source: Source,
    formula: Formula,
    fitting: Fitting,
    out: Output,
    method: Annotated[str, option("backward (the default), forward or both.", "WAY")] = "backward",
    criterion: Annotated[str, option("p (the default), aic or bic.", "RULE")] = "p",
    alpha: Annotated[float, option("The threshold for p. Default: 0.05.", "SHARE")] = 0.05,
    keep: Annotated[list[str] | None, option("A term that must stay.", "TERM")] = None,
    reps: Annotated[int | None, option("Times to repeat the search on resamples.", "N")] = None,
    seed: Seed = None,
) -> None:
    """Choose terms stepwise, and see how stable the choice is."""
    model, destination = _start(source, formula, fitting, out)
    result = model.select(
        method, criterion=criterion, alpha=alpha, keep=keep or (), reps=reps, seed=seed
    )
    destination.write(result, [model], formula=result.formula, dropped=result.dropped)


@_command("example:engel 'food ~ income' 'food ~ poly(income, 2)'")
def compare(
    source: Source,
    formulas: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA...", help="Several models, or one 'y ~ g'.", show_default=False
        ),
    ],
    fitting: Fitting,
    out: Output,
) -> None:
    """Compare models or, given one formula, the groups in it."""
    from slopewise.cli import session

    destination = session.Destination.of(out, source.data)
    if len(formulas) == 1:
        session.refuse_unused(fitting, "comparing groups", "level")
        destination.write(
            slopewise.compare_groups(
                formulas[0], session.load(source, formulas), **_given(level=fitting.level)
            )
        )
    else:
        models = session.fit_all(source, formulas, fitting)
        destination.write(slopewise.compare(*models), models)


@_command("example:engel 'food ~ income' -n 20 -n 100 --seed 1")
def simulate(
    source: Source,
    formula: Formula,
    out: Output,
    n: Annotated[
        list[int] | None, option("A sample size; repeat for more. Default: 50.", "N", "--n", "-n")
    ] = None,
    separate: Annotated[
        bool, option("Show the mistake of drawing x and y apart.", None, "--separate")
    ] = False,
    reps: Reps = None,
    seed: Seed = None,
) -> None:
    """Treat DATA as a population, and fit many samples of it."""
    from slopewise.cli import session

    destination = session.Destination.of(out, source.data)
    scheme = "separate" if separate else "rows"
    result = slopewise.sampling_distribution(
        formula,
        session.load(source, [formula]),
        n=n or 50,
        seed=seed,
        scheme=scheme,
        **_given(reps=reps),
    )
    destination.write(result, seed=result.seed)
