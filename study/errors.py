"""The errors that commands report in a line or two, with no traceback."""


class InputError(ValueError):
    """The user asked for something that cannot be done. Exit status 2."""


class LaunchError(RuntimeError):
    """A launch began and could not finish. Exit status 1."""
