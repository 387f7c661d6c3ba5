"""Resolving paths and object-store URLs, and showing them without their credentials."""

import os
import re
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

# A URL must stay a string: `Path` would merge its slashes.
Location: TypeAlias = str | os.PathLike[str]

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,31}"  # one letter is a Windows drive
_URL = re.compile(rf"({_SCHEME}://[^/?]*)([^?]*)(.*)", re.DOTALL)
# A secret key may hold slashes, and people paste it unescaped.
_S3_KEYS = re.compile(r"(s3://[^/@:]*:)([^?]*?)(?=@[^@/]*(?:[/?]|$))")
_USERINFO = re.compile(rf"({_SCHEME}://)(?:[^\s/@:]*:\S*|[^\s/]*)@|({_SCHEME}:/)[^\s/@:]+:\S*@")
_QUERY = re.compile(r"(?<=:/)([^\s?]*)(\?\S*?)(?=['\"),.:]*(?:\s|$))")
# Signed URLs name their secrets in many ways, so every value is hidden but these.
_QUERY_VALUE = re.compile(r"([?&])(?!(?:region|scheme|endpoint_override)=[^&@]*(?:&|$))([^=&]*)=[^&]*")


def is_url(location: object) -> bool:
    """True if `location` is a string that starts with a scheme, such as `s3://`."""
    return isinstance(location, str) and _URL.match(location) is not None


def resolve_location(location: Location) -> tuple["FileSystem", str]:
    """Return the file system that holds a path or URL, and the path within it (absolute, if local)."""
    from pyarrow import ArrowException, fs

    text = os.fspath(location)
    parts = _URL.match(_S3_KEYS.sub(lambda keys: keys[1] + quote(unquote(keys[2]), safe=""), text, 1))
    if parts is None:
        return fs.LocalFileSystem(), os.path.abspath(text).replace(os.sep, "/")
    start, path, query = parts.groups()
    try:
        return fs.FileSystem.from_uri(start + quote(unquote(path), safe="/:=") + query)
    except (ArrowException, ImportError, OSError, ValueError) as error:
        error_type = OSError if isinstance(error, OSError) else ValueError
        message = redacted(f"Cannot open {text}: {error}")
    # Outside the handler, so that Arrow's error, which may quote the URL, is not attached.
    raise error_type(message)


def redacted(text: object) -> str:
    """Return the text with `***` for the user, password and secret query values of each URL in it."""
    shown = _USERINFO.sub(lambda url: f"{url[1] or url[2]}***@", str(text))
    return _QUERY.sub(lambda url: url[1] + _QUERY_VALUE.sub(r"\1\2=***", url[2].replace("%40", "@")), shown)
