"""What to type after a launch. It never holds a password."""

import shlex

from objectives.factories import is_code
from objectives.optimizers.table import BASELINES
from storage.urls import has_password, parse_url
from study.cli.flags import environment
from study.config.outside import is_torchs_own, name_for
from study.config.settings import CODE_KEYS, Settings


def command_line(command: str, settings: Settings, *flags: str) -> str:
    words = ["python", "-m", f"study.{command}"]
    if settings.storage != (environment().get("storage") or Settings.model_fields["storage"].default):
        words += ["--storage", "YOUR_URL" if has_password(parse_url(settings.storage)) else settings.storage]
    return shlex.join([*words, *flags])


def compare_line(settings: Settings) -> str:
    """Code is never run from a database, so the line names it again. Capitals stand for what a flag cannot give."""
    flags = []
    for key in (*CODE_KEYS, "sampler"):
        if (source := getattr(settings, key)) and is_code(source):
            flags.append(f"--{key}={'FILE.py:NAME' if callable(source) else source}")
    classes = {name: settings.optimizers[name]["class"] for name in settings.launched if name in settings.optimizers}
    own = {name: source for name, source in classes.items() if not is_torchs_own(source)}
    if any(callable(source) or name != name_for(source) for name, source in own.items()):
        flags.append("--config=FILE_WITH_YOUR_OPTIMIZERS.toml")
    elif own:
        names = dict.fromkeys([*settings.launched, *BASELINES])
        flags.append(f"--optimizer={','.join(own.get(name, name) for name in names)}")
    return command_line("compare", settings, *flags, f"--name={settings.study_name}")
