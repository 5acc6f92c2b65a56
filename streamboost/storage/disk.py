"""Model files on disk: whole or not at all, and with one writer."""

import glob
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

from streamboost.errors import ModelFileError
from streamboost.storage.attachments import NAME_GLOB, folder_of
from streamboost.storage.model_file import Contents, from_file, read_header, to_chunks

PathLike: TypeAlias = str | os.PathLike[str]
Loaded = TypeVar("Loaded")
PRIVATE, PUBLIC = 0o600, 0o666  # less the umask


@contextmanager
def atomic_replace(target: Path, draft: Path) -> Iterator[None]:
    """After a crash or a full disk, the target holds the old file or the whole draft."""
    try:
        yield
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: PathLike, contents: Contents, mode: int = PRIVATE) -> None:
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.draft")
    folder = folder_of(target)
    try:
        draft.touch(mode, exist_ok=False)
        with atomic_replace(target, draft), draft.open("wb") as file:
            file.writelines(to_chunks(contents))
            for attachment in contents.attachments.values():
                attachment.keep_in(folder)
            if contents.attachments:
                sync(folder)
        if folder.is_dir():
            _delete_unused_attachments(target)
    except OSError as error:
        raise ModelFileError(f"cannot write the model {path}: {error.strerror}") from error


def older_folder(model: Path) -> Path:
    """Of the checkpoints that are kept for rolling back."""
    return model.with_name(f"{model.name}.older")


def _delete_unused_attachments(model: Path) -> None:
    unused = {path.name: path for path in folder_of(model).glob(NAME_GLOB)}
    for path in (model, *older_folder(model).glob("*")):
        with suppress(ModelFileError, IsADirectoryError), path.open("rb") as file:
            for name in read_header(file, path.stat().st_size)[0].attachments:
                unused.pop(name, None)
    for path in unused.values():
        path.unlink()


def read(path: PathLike, build: Callable[[Contents], Loaded]) -> Loaded:
    """Whatever is wrong with the file or with what `build` finds in it, the error names the path."""
    try:
        with Path(path).open("rb") as file:
            return build(from_file(file, os.fstat(file.fileno()).st_size, folder_of(Path(path).resolve())))
    except OSError as error:
        raise ModelFileError(f"cannot read the model {path}: {error.strerror}") from error
    except ModelFileError as error:
        raise ModelFileError(f"cannot read the model {path}: {error}") from None


@contextmanager
def lock(path: PathLike) -> Iterator[None]:
    """Be the only learner that writes this model. The lock ends with the process, however that ends."""
    from filelock import FileLock, Timeout  # slow to import

    target = Path(path).resolve()
    name = target.with_name(f".{target.name}.lock")
    # A soft lock, the library's fallback on a file system without real ones, could outlive a killed process.
    held = FileLock(name, mode=PRIVATE, thread_local=False, blocking=False, fallback_to_soft=False)
    try:
        target.parent.stat()  # or the library would make a mistyped folder
        held.acquire()
    except Timeout:
        raise ModelFileError(f"another learner is using the model {path}") from None
    except OSError as error:
        raise ModelFileError(f"cannot write the model {path}: {error.strerror}") from error
    try:
        for draft in target.parent.glob(f".{glob.escape(target.name)}.{'?' * 8}.draft"):  # left by a kill
            draft.unlink()
        yield
    finally:
        held.release()
