"""Hides the passwords and signatures that URLs carry, from anything that may be shown or logged."""

import re

# A password may hold an unescaped slash, as keys to object stores do, but a port is no password.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/:@\s\[]*:(?!:|\d*/)(?:(?!::)\S)*|[^/\s]*)@")
# A URL by itself does not end at a space, which fsspec accepts in a password.
_OWN_CREDENTIALS = re.compile(_CREDENTIALS.pattern.replace(r"\s", "").replace(r"\S", "."))
_QUERY = re.compile(r"\?(?:(?!::)[^\s'\"])*=(?:(?!::)[^\s'\"])*")
_WEB_QUERY = re.compile(r"(https?://[^\s?]*)\?(?:(?!::).)*")


def redacted_url(url: str) -> str:
    """Without its user, password and query. Off the web, a bare question mark is a wildcard."""
    return redacted_text(_WEB_QUERY.sub(r"\1?***", _OWN_CREDENTIALS.sub("***@", url)))


def redacted_text(text: str, url: str = "") -> str:
    """A library's message about `url`, which may quote it in another spelling, or a redirect."""
    if url:
        text = text.replace(url, redacted_url(url))
    return _QUERY.sub("?***", _CREDENTIALS.sub("***@", text))
