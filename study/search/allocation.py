"""How a study's trials are shared among its phases, and how many of them train to the end."""

import math
from dataclasses import dataclass

LEAST_TO_CONFIRM = 20  # trials: a smaller study has none to spare
CONFIRM_SHARE, LEAST_CONFIRM, MOST_CONFIRM = 0.08, 3, 48  # 12 runs give a loss that varies by a fifth to within ±10%
ENDS_SHARE = 0.25  # of the confirming trials: those that test ends of safe ranges
SEARCH_SHARE, SEARCH_FROM = 0.125, 20  # of the trials beyond so many, which a surrogate needs first
FIRST_LOOK = 0.1  # of the epochs
WHOLE_SHARE = 0.3  # of the trials, train to the end. With the others' first tenth, that is 37% of all the epochs
ANCHOR_SHARE = 0.08  # of the trials, train to the end whatever they show, for forecasts to learn from
SURVEY_CLAIM = 0.33  # of the other whole runs
WHOLE_SEARCHES_EACH = 4  # for each parameter, at most: beyond that, whole runs teach more in the survey
SPARE = 3  # anchors beyond one for each parameter; and the fewest others that may go on


@dataclass(frozen=True)
class Allocation:
    n_trials: int
    survey: int
    n_parameters: int

    @property
    def confirm(self) -> int:
        return min(_usual_confirm(self.n_trials), self.n_trials - self.survey) if self.n_parameters else 0

    @property
    def end_tests(self) -> int:
        return int(ENDS_SHARE * self.confirm) if self.confirm > 2 * LEAST_CONFIRM else 0

    @property
    def search(self) -> int:
        return self.n_trials - self.survey - self.confirm

    @property
    def anchors(self) -> int:
        return max(2 * SPARE, self.n_parameters + SPARE, round(ANCHOR_SHARE * self.n_trials))

    @property
    def least_to_forecast(self) -> int:
        """Finished trials. It is less than the anchors, the last of which may still be training beside the next."""
        return min(self.anchors - 2, 2 * self.n_parameters + 2)

    @property
    def whole(self) -> int:
        """Survey and search trials that may train to the end, the anchors among them."""
        usual = round(WHOLE_SHARE * self.n_trials) - self.confirm
        return max(usual, self.anchors + SPARE + min(self.search, SPARE))

    @property
    def whole_searches(self) -> int:
        """Those of them that the survey leaves for the search."""
        surveys = min(self.survey, self.anchors + max(SPARE, round(SURVEY_CLAIM * (self.whole - self.anchors))))
        return min(self.search, self.whole - surveys, WHOLE_SEARCHES_EACH * self.n_parameters)


def _usual_confirm(n_trials: int) -> int:
    return min(max(round(CONFIRM_SHARE * n_trials), LEAST_CONFIRM), MOST_CONFIRM) if n_trials >= LEAST_TO_CONFIRM else 0


def default_survey(n_trials: int) -> int:
    choosing = n_trials - _usual_confirm(n_trials)
    return choosing - int(SEARCH_SHARE * max(choosing - SEARCH_FROM, 0))


def first_look(epochs: int) -> int:
    """The epoch after which a trial may be stopped."""
    return math.ceil(FIRST_LOOK * epochs)
