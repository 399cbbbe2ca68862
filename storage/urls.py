"""Storage URLs: read once, shown without their password."""

import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from storage.errors import BadStorage

_EXAMPLES = "sqlite:///study.db or postgresql://user:password@host/database"
_SECRETS = ("password", "sslpassword", "passwd", "pwd")


def parse_url(text: str) -> URL:
    # A mistyped URL is never echoed: there is no telling which part of it is the password.
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise BadStorage(f"a storage must be a URL such as {_EXAMPLES}") from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        if url.host or url.query or url.database in (None, "", ":memory:"):
            raise BadStorage("an SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute/path.db")
        return URL.create("sqlite", database=str(Path(str(url.database)).expanduser().absolute()))
    if backend not in ("postgres", "postgresql"):
        raise BadStorage(f"a storage must be SQLite or PostgreSQL: {_EXAMPLES}")
    if "@" in f"{url.host}{url.database}" or (
        url.password is not None and text.count("@") > 1 + str(url.username).count("@")
    ):
        raise BadStorage("the storage URL has a stray @. In a password, write @ as %40 and % as %25.")
    if re.search(r"\?.*=.*@", text):
        raise BadStorage("the storage URL has an @ after its ?. In a password, write @ as %40 and ? as %3F.")
    return url.set(drivername="postgresql+psycopg")


def shown(url: URL) -> str:
    if url.drivername == "sqlite":
        path = Path(str(url.database))
        return f"sqlite:///{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}"
    return (
        url.set(drivername="postgresql").difference_update_query(_secret_keys(url)).render_as_string(hide_password=True)
    )


def has_password(url: URL) -> bool:
    return bool(url.password or _secret_keys(url))


def _secret_keys(url: URL) -> list[str]:
    return [key for key in url.query if key.lower() in _SECRETS]


def masked(text: str) -> str:
    """With no password of any URL in it, even of one that was given in the wrong place or taken for a path."""
    text = re.sub(r"(\w:/+[^\s/:]*:)(?:\S*|[^\n/@]*)@", r"\1***@", text)
    return re.sub(rf"(?i)([?&](?:{'|'.join(_SECRETS)})=)[^\s&]+", r"\1***", text)
