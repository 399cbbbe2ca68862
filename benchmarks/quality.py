"""The loss on fresh seeds that a search's answer gives, against the seconds that it took, for us and for stock Optuna.

`budgets` sets each peer beside us at 24, 48 and 200 trials, and plots them. `whole` sets one default launch beside
TPE with median pruning, run for each optimizer in turn.
"""

import json
import shutil
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from benchmarks.fresh import in_parallel, problem, true_value
from benchmarks.harness import arguments, hardware, measure, python, table, work_folder
from study.analysis import analyse

NAMES, BUDGETS, OURS = ("sgd-sa", "sgd-g2"), (24, 48, 200), "sgd-study"
PEERS = {
    "TPE, median": ("--sampler", "tpe", "--pruner", "median"),
    "TPE, Hyperband": ("--sampler", "tpe", "--pruner", "hyperband"),
    "GPSampler, median": ("--sampler", "gp", "--pruner", "median"),
}


def peer(task, method, optimizer, trials, seed):
    """Its seconds, its epochs and its best trial's parameters."""
    flags = [*task.peer_flags, *PEERS[method], "--optimizer", optimizer, "--n-trials", trials, "--seed", seed]
    run = measure(python("benchmarks.stock_optuna", *flags))
    result = json.loads(run.output.splitlines()[-1])
    return run.seconds, result["epochs_trained"], result["best_params"]


def ours(task, optimizers, trials, seed, *more):
    """Its seconds, and for each optimizer its epochs and its recommended parameters."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/study.db"
        flags = [*task.flags, "--optimizer", ",".join(optimizers), "--n-trials", trials, "--seed", seed, *more]
        seconds = measure(python("study.launch", *flags, "--name", "a", "--storage", url)).seconds
        studies = [optuna.load_study(study_name=f"a-{optimizer}", storage=url) for optimizer in optimizers]
        return seconds, [(sum(len(t.intermediate_values) for t in s.trials), analyse(s).recommended) for s in studies]


def warm_up(task):
    """Compiles the steps, which happens once on a machine."""
    ours(task, NAMES, 16, 0, "--compile", "on", "--epochs", 1)


def budgets(task, args):
    cases = list(product(NAMES, (OURS, *PEERS), BUDGETS, args.seeds))
    seconds, settings = [], []
    for optimizer, method, trials, seed in cases:
        if method == OURS:
            took, [(_, params)] = ours(task, [optimizer], trials, seed)
        else:
            took, _, params = peer(task, method, optimizer, trials, seed)
        seconds.append(took)
        settings.append((task, optimizer, params, None, seed))
    shape = len(NAMES), 1 + len(PEERS), len(BUDGETS), len(args.seeds)
    seconds, losses = np.reshape(seconds, shape).mean(-1), np.reshape(in_parallel(true_value, settings), shape)
    errors, losses = losses.std(-1, ddof=1) / len(args.seeds) ** 0.5, losses.mean(-1)
    rows = [["Optimizer", "Method", *(f"{trials} trials" for trials in BUDGETS)]]
    figure = make_subplots(1, len(NAMES), subplot_titles=NAMES)
    for (i, optimizer), (j, method) in product(enumerate(NAMES), enumerate((OURS, *PEERS))):
        cells = zip(losses[i, j], errors[i, j], seconds[i, j], strict=True)
        rows.append([optimizer, method, *(f"{loss:.4f} ± {error:.4f} in {s:.1f} s" for loss, error, s in cells)])
        look = {"name": method, "showlegend": not i, "line_color": ("#d62728", "#1f77b4", "#2ca02c", "#9467bd")[j]}
        figure.add_trace(go.Scatter(x=seconds[i, j], y=losses[i, j], error_y_array=errors[i, j], **look), 1, i + 1)
    table(rows)
    figure.update_xaxes(title="seconds, at 24, 48 and 200 trials", type="log").update_yaxes(title="loss on fresh seeds")
    save(figure.update_layout(template="simple_white", margin={"t": 40}), args.plot)


def save(figure, path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1100, "height": 430})
        page.set_content(figure.to_html(config={"displayModeBar": False}, default_height="410px"))
        page.wait_for_selector(".trace")
        page.screenshot(path=path)


def whole(task, args):
    seed = args.seeds[0]
    seconds, mine = ours(task, NAMES, 200, seed)
    print(f"Ours: {seconds:.0f} s, {mine}", flush=True)
    theirs = [peer(task, "TPE, median", optimizer, 200, seed) for optimizer in NAMES]
    jobs = [
        (task, name, found[-1], None, seed) for name, *pair in zip(NAMES, mine, theirs, strict=True) for found in pair
    ]
    losses = np.reshape(in_parallel(true_value, jobs), (len(NAMES), 2))
    print(f"Both optimizers: {seconds:.0f} s, against the peer's {sum(run[0] for run in theirs):.0f} s")
    rows = [["Optimizer", "Epochs: ours / the peer's", "Loss on fresh seeds: ours / the peer's"]]
    for name, (epochs, _), (_, their_epochs, _), (loss, their_loss) in zip(NAMES, mine, theirs, losses, strict=True):
        rows.append([name, f"{epochs} / {their_epochs}", f"{loss:.4f} / {their_loss:.4f}"])
    table(rows)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("part", choices=["budgets", "whole"])
    parser.add_argument("task", choices=["digits", "small-fashion", "fashion-mnist"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--plot", type=Path, default=Path("quality.png"))
    given = parser.parse_args()
    chosen = problem(given.task, given.data_dir, work_folder(given))
    print(hardware())
    warm_up(chosen)
    {"budgets": budgets, "whole": whole}[given.part](chosen, given)
