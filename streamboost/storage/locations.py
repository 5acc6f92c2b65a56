"""Where a file is: on this machine, or at a URI of one of pyarrow's file systems."""

import os
import re
import secrets
from dataclasses import dataclass, field
from errno import ENOENT
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, quote, urlencode

from streamboost.errors import OptionError

if TYPE_CHECKING:
    from pyarrow import NativeFile
    from pyarrow.fs import FileInfo, FileSystem

SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
ALIASES = {"s3a": "s3", "s3n": "s3"}  # Hadoop's and Spark's names
# A Path has only one slash after the scheme. A ? is a glob's, unless an option follows it.
URI = re.compile(
    rf"(?P<scheme>(?:{'|'.join([*SCHEMES, *ALIASES])})(?=:/)|[a-z][a-z0-9+]+(?=://))://?"
    r"(?P<login>[^/:@]{2,}:(?!\d+/)[^@]*@)?(?P<host>[^/?]*)(?P<key>/.*?)?(?:\?(?P<query>\w+=.*))?",
    re.IGNORECASE | re.DOTALL,
)


class Store(NamedTuple):
    """A bucket, a container or a cluster."""

    scheme: str
    login: str  # user:password@, which is never shown
    host: str
    options: tuple[tuple[str, str], ...]


class Status(NamedTuple):
    """The part of `os.stat_result` that tells whether a file has changed."""

    st_ino: int | str  # the object's tag, where the store has one
    st_mtime_ns: int
    st_size: int


@lru_cache(64)
def _connect(store: Store, process: int) -> tuple["FileSystem", str]:
    """The file system, and the store's path in it. A forked child makes a client of its own."""
    from pyarrow import ArrowException, fs

    uri = os.fspath(RemotePath(store, PurePosixPath("/")))
    try:
        return fs.FileSystem.from_uri(uri)
    except (ArrowException, OSError) as error:
        raise OSError(str(error).replace(uri, f"{store.scheme}://{store.host}")) from None  # it may hold a secret


@dataclass(frozen=True)
class RemotePath:
    """It has the methods of `Path` that reading and publishing need. Keys are taken as written, as `aws s3` does."""

    store: Store = field(repr=False)
    key: PurePosixPath  # from the store's root, which is /
    listed: tuple[str, int] | None = field(default=None, compare=False)  # its type and size, if a listing gave them

    def __str__(self) -> str:
        return f"{self.store.scheme}://{self.store.host}{self.key}"

    def __fspath__(self) -> str:
        """Unlike its name, this has the login and the options, so that `locate` finds it again."""
        store = self.store
        query = f"?{urlencode(store.options, quote_via=quote)}" if store.options else ""
        return f"{store.scheme}://{store.login}{store.host}{self.key}{query}"

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.store, self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def parents(self) -> list["RemotePath"]:
        return [RemotePath(self.store, each) for each in self.key.parents]

    def relative_to(self, other: "RemotePath") -> PurePosixPath:
        return self.key.relative_to(other.key)

    @property
    def _native(self) -> tuple["FileSystem", str]:
        filesystem, root = _connect(self.store, os.getpid())
        path = f"{root.rstrip('/')}{self.key}".rstrip("/")
        return filesystem, path or "/" if root.startswith("/") else path.lstrip("/")

    def _info(self) -> "FileInfo":
        filesystem, path = self._native
        return filesystem.get_file_info(path)

    @cached_property
    def _type_and_size(self) -> tuple[str, int]:
        return self.listed or _type_and_size(self._info())

    def is_file(self) -> bool:
        return self._type_and_size[0] == "File"

    def is_dir(self) -> bool:
        return self._type_and_size[0] == "Directory"

    @property
    def size(self) -> int:
        return self._type_and_size[1]

    def stat(self) -> Status:
        if not (info := self._info()).is_file:
            raise FileNotFoundError(ENOENT, os.strerror(ENOENT), str(self))
        with self.open() as file:
            return Status(file.metadata().get("ETag"), info.mtime_ns, info.size)

    def listing(self, recursive: bool) -> list["RemotePath"]:
        """The files and folders in it, or none if it is no folder."""
        from pyarrow.fs import FileSelector

        filesystem, path = self._native
        found = filesystem.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))
        kinds = {self.key / each.path[len(path) :].lstrip("/"): _type_and_size(each) for each in found}
        kinds |= {key.parent: ("Directory", 0) for key in kinds}  # some stores list a folder as an object too
        return [RemotePath(self.store, key, kind) for key, kind in kinds.items() if self.key in key.parents]

    def open(self, mode: str = "rb", buffering: int = 0) -> "NativeFile":
        """For reading only."""
        filesystem, path = self._native
        try:
            return filesystem.open_input_file(path)
        except FileNotFoundError:
            raise FileNotFoundError(ENOENT, os.strerror(ENOENT), str(self)) from None

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes) -> None:
        """Whole or not at all. S3 and GCS show an object only once it is complete, and the others can rename."""
        filesystem, path = self._native
        draft = path if filesystem.type_name in ("s3", "gcs") else f"{path}.{secrets.token_hex(4)}.draft"
        with filesystem.open_output_stream(draft, compression=None) as file:
            file.write(data)
        if draft != path:
            filesystem.move(draft, path)


def _type_and_size(info: "FileInfo") -> tuple[str, int]:
    return info.type.name, info.size or 0


Location: TypeAlias = Path | RemotePath


def locate(name: str | os.PathLike[str]) -> Location:
    if isinstance(name, RemotePath):
        return name
    if not (uri := URI.fullmatch(name.as_posix() if isinstance(name, Path) else os.fspath(name))):
        return Path(name)
    if (scheme := ALIASES.get(uri["scheme"].lower(), uri["scheme"].lower())) == "file":
        from urllib.request import url2pathname

        return Path(url2pathname(uri["key"] or "/"))
    if scheme not in SCHEMES:
        raise OptionError(f"{scheme}:// is none of {', '.join(SCHEMES)} and file. Download the file, or pipe it to -")
    options = dict(parse_qsl(uri["query"] or ""))
    # Without an endpoint among its options, pyarrow asks AWS for the bucket's region.
    if scheme == "s3" and (endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")):
        options.setdefault("endpoint_override", endpoint)
    login = (uri["login"] or "").replace("/", "%2F")  # half of AWS's secrets have a slash
    store = Store(scheme, login, uri["host"], tuple(options.items()))
    return RemotePath(store, PurePosixPath(uri["key"] or "/"))


def require_local(name: str | os.PathLike[str], role: str) -> Path:
    if isinstance(found := locate(name), RemotePath):
        raise OptionError(f"{found}: {role} must be a local file. A URI can be an input, or a published predictor")
    return found


def listing(folder: Location, recursive: bool = False) -> list[Location]:
    """The files and folders in it, or none if it is no folder."""
    if isinstance(folder, RemotePath):
        return list(folder.listing(recursive))
    return list(folder.rglob("*") if recursive else folder.glob("*"))
