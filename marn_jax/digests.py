"""Hashes of files' content, remembered so that an untouched file is read only once."""

import errno
import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from marn_jax.files import cache_folder, file_sha256, fingerprint, write_text

ABSENT = ""  # The digest of a file that is not there, or that we may not read.
_LASTING_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
_SETTLED_NANOSECONDS = 2 * 10**9  # A younger file could change again within its clock's tick.
_FILES_AT_ONCE, _THREADS = 1024, 8


def file_digest(path: Path) -> str:
    """A passing error, such as a network's, is raised, so that it is never taken for content."""
    try:
        return file_sha256(path)[:32]
    except OSError as error:
        if error.errno not in _LASTING_ERRORS:
            raise OSError(error.errno, error.strerror, str(path)) from error
        return ABSENT


def file_digests(paths: Sequence[Path], root: Path) -> dict[Path, str]:
    """Of a collection's files. `root` names the collection, whose hashes are kept together."""
    from marn_jax.progress import slow_progress

    memory, known = cache_folder() / "digests" / fingerprint(str(root.absolute())), {}
    with suppress(FileNotFoundError, ValueError):
        known = json.loads(memory.read_bytes())
    stamps, before = {path: _stamp(path) for path in dict.fromkeys(paths)}, len(known)
    digests = {path: known[stamp] for path, stamp in stamps.items() if stamp in known}
    waiting = [path for path in stamps if path not in digests]
    try:
        with slow_progress("hash", "files") as bar, ThreadPoolExecutor(_THREADS) as pool:
            bar.total = len(waiting)
            for start in range(0, len(waiting), _FILES_AT_ONCE):
                block = waiting[start : start + _FILES_AT_ONCE]
                for path, digest in zip(block, pool.map(file_digest, block), strict=True):
                    digests[path] = digest
                    if digest and stamps[path]:
                        known[stamps[path]] = digest
                    bar.update()
    finally:
        if len(known) > before:
            write_text(memory, json.dumps(known))
    return digests


def _stamp(path: Path) -> str | None:
    """No program can set the inode's time of change, as copying tools set that of modification."""
    try:
        status = path.stat()
    except OSError:
        return None
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
        return None
    facts = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return fingerprint([str(path.absolute()), *facts])
