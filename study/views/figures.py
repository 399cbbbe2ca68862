"""Which figures an analysis has, in reading order."""

import optuna

from study.analysis import Analysis
from study.analysis.summary import Details
from study.views.effect_figures import PANELS, effects_figure, map_figure, near_best_figure
from study.views.index_figures import WHY_OPTUNA_DIFFERS, epochs_figure, indices_figure
from study.views.learning_curves import learning_figures
from study.views.optimizer_figures import chart_figure
from study.views.style import Figure


def draw_figures(study: optuna.Study, analysis: Analysis, as_cards: bool = False) -> dict[str, Figure]:
    """The ids sort into the same order. Cards stand beside Optuna's own charts, and must be few."""
    figures = learning_figures(study) | (_of_the_analysis(analysis.details, as_cards) if analysis.details else {})
    return dict(sorted(figures.items()))


def _of_the_analysis(details: Details, as_cards: bool) -> dict[str, Figure]:
    most_parameters = PANELS if as_cards else None
    names = [name for name in details.sensitivity.total if name in details.curves]
    present = [name for name in names if details.advice and name in details.advice.safety.slices]
    figures: dict[str, Figure | None] = {"1-indices": indices_figure(details, WHY_OPTUNA_DIFFERS if as_cards else "")}
    for key, draw, shown in (("2-effects", effects_figure, names), ("3-near-best", near_best_figure, present)):
        for page, start in enumerate(range(0, len(shown[:most_parameters]), PANELS), 1):
            figures[f"{key}-{page}"] = draw(details, shown[start : start + PANELS])
    for page, found in enumerate(details.maps, 1):
        figures[f"4-map-{page}"] = map_figure(details, found)
    figures["5-epochs"] = epochs_figure(details)
    for chart in details.sample.record.optimizer.charts if details.sample.record else ():
        figures[f"6-{chart.key}"] = chart_figure(details.sample, chart)
    return {key: figure for key, figure in figures.items() if figure}
