"""What can be wrong with a task."""


class TaskError(ValueError):
    """The data, model, loss or device cannot be used as given."""


class ModelError(RuntimeError):
    """The user's own code raised."""

    @classmethod
    def of(cls, what: str, error: BaseException) -> "ModelError":
        return cls(f"{what} raised {describe(error)}")


def describe(error: BaseException) -> str:
    """An exception in one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
