"""The report's figures as files for a paper: black on white, a column wide, with the title left to the caption."""

import json
from collections.abc import Mapping
from pathlib import Path

from study.config.errors import InputError
from study.views.style import TEXT, Figure

COLUMN = 324  # CSS pixels: 3.375 inches
WIDTH, HEIGHT = 460, 360  # as drawn, so that text of 12 pixels ends at over 6 points


def write_figures(figures: Mapping[Path, Figure]) -> None:
    """Plotly's Kaleido draws them, in Chrome."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    size = {"width": WIDTH, "height": HEIGHT, "scale": COLUMN / WIDTH}
    jobs = [
        {"fig": _for_print(figure), "path": path, "opts": size | {"format": path.suffix[1:]}}
        for path, figure in figures.items()
    ]
    try:
        kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
    except ChromeNotFoundError:
        raise InputError("--figures needs Chrome or Chromium. Install one, or run: plotly_get_chrome") from None


def _for_print(figure: Figure) -> Figure:
    black = json.loads(json.dumps(figure).replace(TEXT, "#000000"))
    layout = black["layout"]
    del layout["title"]
    layout["margin"] |= {"l": 50, "r": 12, "t": 8}
    return black
