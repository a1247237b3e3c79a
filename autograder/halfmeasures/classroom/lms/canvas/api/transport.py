"""What holds for every request, and for every redirect that it leads to.

canvasapi sets no time-out, never waits out a rate limit, and sends its token to whichever host has
a file. So it is given no token, and its requests go through this adapter.
"""

import ipaddress
from contextlib import suppress
from time import sleep
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from halfmeasures.errors import HalfMeasuresError

TIMEOUT = 60
WAITS = (1, 2, 4, 8, 16, 32)  # Seconds before each further try.
_DEFAULT_PORTS = {"https": 443, "http": 80}


class CanvasError(HalfMeasuresError):
    """A request failed. The message has no token and no signed address."""


class Outage(CanvasError):
    """The failure is the server's or the network's, so the next request may well fail too."""


def site_of(url: str) -> str:
    """The scheme, host and port, in one spelling."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def require_private(url: str) -> None:
    if urlsplit(url).scheme != "https" and not is_loopback(url):
        raise CanvasError(
            f"{site_of(url)} is not https, so others could read the token and the students' work."
        )


def session(site: str, token: str) -> requests.Session:
    made = requests.Session()
    for scheme in _DEFAULT_PORTS:
        made.mount(f"{scheme}://", _Adapter(site, token))
    return made


class _Adapter(HTTPAdapter):
    def __init__(self, site: str, token: str) -> None:
        super().__init__()
        self._site, self._token = site, token

    def send(
        self, request: requests.PreparedRequest, *args: Any, **options: Any
    ) -> requests.Response:
        url = request.url or ""
        require_private(url)
        request.headers.pop("Authorization", None)
        if site_of(url) == self._site:
            request.headers["Authorization"] = f"Bearer {self._token}"
        options["timeout"] = TIMEOUT
        if is_loopback(url):
            options["proxies"] = {}  # A proxy could read plain http.
        # Canvas has not acted on a request that it throttled. No other is safe to send again.
        for wait in (0, *WAITS):
            if wait:
                sleep(wait)
            response = super().send(request, *args, **options)
            if not _is_throttled(response):
                return response
            response.close()
        raise Outage(f"{site_of(url)} was still over its rate limit after {sum(WAITS)} seconds.")


def _is_throttled(response: requests.Response) -> bool:
    status = response.status_code
    return status == 429 or (status == 403 and "Rate Limit Exceeded" in response.text)
