"""A verdict as JSON, as CSV and as a LaTeX table."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from study.comparison.verdict import Entry, Verdict
from study.exporting.spreadsheets import write_csv
from study.views.verdict_sections import method_of, outcome_of, scores_table, staleness

_SPELT = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"${\pm}$",
    "[": "{[}",  # after a row's end, it would start an argument
    "]": "{]}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}


def verdict_json(verdict: Verdict) -> dict[str, Any]:
    pairs = [
        {"first": first.optimizer, "second": second.optimizer}
        | {f"test_{metric.name}": asdict(verdict.between(first, second, metric)) for metric in verdict.metrics}
        for first, second in verdict.pairs
    ]
    return {
        "name": verdict.name,
        **{key: getattr(verdict.comparison, key) for key in ("reference", "budget", "seeds", "test_examples")},
        "optimizers": [_row(verdict, entry) | {"hyperparameters": entry.hyperparameters} for entry in verdict.entries],
        "pairs": pairs,
    }


def _row(verdict: Verdict, entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {"optimizer": entry.optimizer, "tuned": entry.tuned, "reference": verdict.reference}
    is_rival = entry in verdict.rivals
    for metric in verdict.metrics:
        key, level = f"test_{metric.name}", verdict.level(entry, metric)
        difference = verdict.difference(entry, metric) if is_rival else None
        row |= {key: level.mean, f"{key}_half_width": level.half_width}
        row |= {f"{key}_difference": difference and difference.mean}
        row |= {f"{key}_difference_half_width": difference and difference.half_width}
    diverged = sum(run.record.diverged for run in entry.runs)
    return row | {"diverged": diverged, "outcome": outcome_of(verdict, entry) if is_rival else None}


def write_verdict(folder: Path, verdict: Verdict) -> list[str]:
    """Returns the files' names."""
    write_csv(folder / "verdict.csv", [_row(verdict, entry) for entry in verdict.entries], [])
    runs = [
        {"optimizer": entry.optimizer, "tuned": entry.tuned, "seed": seed}
        | {f"test_{metric.name}": run.record.figure(metric.on_test) for metric in verdict.metrics}
        | {f"val_{verdict.metric.name}": run.value}
        | {key: run.record.figure(key) for key in ("best_epoch", "diverged", "capped")}
        for entry in verdict.entries
        for seed, run in enumerate(entry.runs)
    ]
    write_csv(folder / "runs.csv", runs, [])
    (folder / "verdict.tex").write_text(_latex(verdict), encoding="utf-8")
    return ["runs.csv", "verdict.csv", "verdict.tex"]


def as_latex(text: str) -> str:
    spelt = "".join(_SPELT.get(character, character) for character in " ".join(text.split()).replace(" ± ", "±"))
    return re.sub(r"^-(?=\d)", "$-$", spelt).replace("--", "-{}-")


def _latex(verdict: Verdict) -> str:
    header, *rows = scores_table(verdict)
    # Two lines for a heading, so that the table fits a page.
    headings = [r"\shortstack[r]{" + r"\\".join(map(as_latex, cell.split(" ", 1))) + "}" for cell in header]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        r"\caption{" + as_latex(" ".join([f"{verdict.name}.", *staleness(verdict), method_of(verdict)])) + "}",
        r"\smallskip",
        r"\begin{tabular}{l" + "r" * (len(header) - 1) + "}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(" & ".join(map(as_latex, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
