"""A SQLite database's files on disk: who may read them, and whether they are still there."""

import shutil
from contextlib import suppress
from pathlib import Path

import structlog

log = structlog.get_logger()


def make_private(file: Path) -> None:
    """Takes away all access but the owner's, if the file exists."""
    try:
        if (mode := file.stat().st_mode) & 0o077:
            file.chmod(mode & 0o700)
    except FileNotFoundError:
        pass
    except OSError as error:  # it is another user's, or the volume has no modes
        log.warning("file_not_private", file=str(file), cause=error.strerror)


class SqliteFiles:
    """SQLite goes on committing to a file that was deleted, and those commits vanish with the process."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self._log, self._index = (Path(f"{self.path.resolve()}-{suffix}") for suffix in ("wal", "shm"))
        self._opened: list[tuple[int, int] | None] | None = None

    def create_private(self, *_: object) -> None:
        """SQLite gives the files that it adds the mode of the database."""
        # Only a new file is opened here: closing any other would drop this process's locks on it.
        with suppress(OSError):
            self.path.resolve().touch(0o600, exist_ok=False)
        for file in (self.path, self._log, self._index):
            make_private(file)

    def note_opened(self, *_: object) -> None:
        """Records which files are open. The pool keeps a connection, so SQLite itself will remove none."""
        self._opened = self._opened or self._identities()

    def are_gone(self) -> bool:
        return self._opened is not None and self._opened != self._identities()

    def log_crowds_the_disk(self) -> bool:
        """Moving the write-ahead log into the database can take as much space again as the log has."""
        try:
            return 4 * self._log.stat().st_size > shutil.disk_usage(self._log).free
        except OSError:
            return False

    def _identities(self) -> list[tuple[int, int] | None]:
        return [_identity(self.path), _identity(self._log)]


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
