"""What ends a launch early."""


class LaunchError(RuntimeError):
    """A launch began and could not finish. Exit status 1."""
