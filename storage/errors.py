"""What can go wrong with the database. No message holds a password."""


class StorageError(RuntimeError):
    """Trying again will not help."""


class BadStorage(StorageError):
    """The URL, the file or the credentials are wrong."""


class Unavailable(StorageError):
    """The database is down, unreachable or busy for now."""


class Damaged(StorageError):
    """A stored checkpoint or set of weights fails its checksum."""
