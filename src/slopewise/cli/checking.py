"""What the check and report commands add to their Python calls."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from slopewise.cli import session
from slopewise.cli.options import Fitting, Source
from slopewise.diagnostics.conditions import Checks
from slopewise.diagnostics.findings import Study
from slopewise.document import files
from slopewise.errors import printable

_SHELL_TERMS = {
    r"^m\.boxcox\(\)": "slopewise boxcox DATA FORMULA",
    r"^m\.bootstrap\(\)": "slopewise bootstrap DATA FORMULA --cluster COLUMN",
    r"^m\.(influence|with_and_without)\(.*": "slopewise influence DATA FORMULA",
    r'^m\.with_se\("(\w+)"\)': r"--se \1",
    r"^sw\.lad\(.*": "--model lad",
    r"^(m\..*)": r"\1  # in Python, where m is the model",
    r"random_sample=True": "--random-sample",
    r"\b(cluster|time)=(?=[ .])": r"--\1",
}


def in_shell_terms(checks: Checks) -> Checks:
    """Remedies as commands and flags, where the command line has them."""

    def said(text: str) -> str:
        for pattern, replacement in _SHELL_TERMS.items():
            text = re.sub(pattern, replacement, text)
        return text

    findings = [replace(f, remedy=said(f.remedy), code=said(f.code)) for f in checks.findings]
    return replace(checks, findings=findings)


def write_report(
    source: Source,
    formula: str,
    fitting: Fitting,
    output: Path,
    study: dict[str, Any],
    reps: int | None,
    seed: int | None,
) -> bool:
    """Whether any check was serious."""
    from slopewise.report.full import full_report  # Numba is slow to import

    target = files.check_report_target(output, session.protected(source.data))
    model = session.fit(source, formula, fitting)
    report = full_report(
        model.estimates, tuple(model.notices), Study.of(study), reps, seed, target.name
    )
    files.save(report.document, target)
    print(printable(f"Wrote {target}"), file=sys.stderr)
    return bool(report.checks.serious)
