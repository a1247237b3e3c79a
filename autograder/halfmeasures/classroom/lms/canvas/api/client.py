"""The calls to Canvas's API that one assignment needs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from canvasapi import exceptions
from canvasapi.paginated_list import PaginatedList
from canvasapi.requester import Requester
from canvasapi.util import combine_kwargs
from pydantic import BaseModel, ValidationError

from halfmeasures.classroom.lms.canvas.api import replies, transport
from halfmeasures.classroom.lms.canvas.api.transport import CanvasError, Outage
from halfmeasures.errors import HalfMeasuresError

Reply = TypeVar("Reply", bound=BaseModel)
_ASSIGNMENT = re.compile(r"/courses/([0-9~]+)/assignments/([0-9~]+)(/.*)?")


class NotFound(CanvasError):
    pass


@dataclass(frozen=True)
class Address:
    site: str
    course: str
    assignment: str

    def __str__(self) -> str:
        return f"{self.site}/courses/{self.course}/assignments/{self.assignment}"


def read_address(typed: str) -> Address:
    """What was typed is never repeated, since a token may have been pasted into it."""
    with suppress(ValueError):
        parts = urlsplit(typed := typed.strip())
        found = _ASSIGNMENT.fullmatch(parts.path)
        if found and parts.scheme in ("https", "http") and parts.hostname:
            transport.require_private(typed)
            return Address(transport.site_of(typed), found[1], found[2])
    raise HalfMeasuresError(
        "That is not an assignment's address. Open the assignment in Canvas, and copy one like "
        "https://canvas.example.edu/courses/12/assignments/345 from the browser."
    )


class _Requester(Requester):
    def __init__(self, site: str, session: requests.Session) -> None:
        super().__init__(site, access_token="")
        self._session = session


class CanvasClient:
    """Each call raises `CanvasError` if it fails."""

    def __init__(self, address: Address, token: str) -> None:
        self.address, self._token = address, token
        self._session = transport.session(address.site, token)
        self._requester = _Requester(address.site, self._session)
        self._course = f"courses/{address.course}"
        self._assignment = f"{self._course}/assignments/{address.assignment}"

    def close(self) -> None:
        self._session.close()

    def assignment(self) -> replies.Assignment:
        return self._one(replies.Assignment, "GET", self._assignment)

    def students(self) -> list[replies.User]:
        """Those who are enrolled now. The Test Student is not one."""
        options = {"enrollment_type": ["student"], "include": ["email"]}
        return self._every(replies.User, f"{self._course}/users", **options)

    def submissions(self) -> list[replies.CanvasSubmission]:
        include = ["submission_comments", "user"]
        return self._every(
            replies.CanvasSubmission, f"{self._assignment}/submissions", include=include
        )

    def submission(self, user: int) -> replies.CanvasSubmission:
        path = f"{self._assignment}/submissions/{user}"
        return self._one(replies.CanvasSubmission, "GET", path, include=["submission_comments"])

    def groups(self, category: int) -> list[set[int]]:
        """Each group's members."""
        return [
            {member.id for member in self._every(replies.Numbered, f"groups/{group.id}/users")}
            for group in self._every(replies.Numbered, f"group_categories/{category}/groups")
        ]

    def deducts_for_lateness(self) -> bool:
        try:
            reply = self._one(replies.LatePolicyReply, "GET", f"{self._course}/late_policy")
        except NotFound:
            return False
        policy = reply.late_policy
        return policy.late_submission_deduction_enabled and policy.late_submission_deduction > 0

    def download(self, url: str, limit: int) -> bytes:
        """Stops soon after `limit` bytes."""
        content = bytearray()
        with self._explained(), self._session.get(url, stream=True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(2**16):
                content += chunk
                if len(content) > limit:
                    break
        return bytes(content)

    def upload_page(self, user: int, name: str, page: bytes) -> int:
        """The file's number. Nobody sees the file until a comment carries it."""
        path = f"{self._assignment}/submissions/{user}/comments/files"
        described = {"name": name, "size": len(page), "content_type": "text/html"}
        ticket = self._one(replies.UploadTicket, "POST", path, **described)
        with self._explained():
            files = {"file": (name, page, "text/html")}
            response = self._session.post(ticket.upload_url, ticket.upload_params, files=files)
            if response.status_code == 201 and "Location" in response.headers:
                response = self._session.get(response.headers["Location"])
            response.raise_for_status()
            return replies.Numbered.model_validate(response.json()).id

    def edit(self, user: int, **changes: dict[str, Any]) -> replies.CanvasSubmission:
        path = f"{self._assignment}/submissions/{user}"
        return self._one(replies.CanvasSubmission, "PUT", path, **changes)

    def _one(self, kind: type[Reply], method: str, path: str, **options: Any) -> Reply:
        with self._explained():
            response = self._requester.request(method, path, _kwargs=combine_kwargs(**options))
            return kind.model_validate(response.json())

    def _every(self, kind: type[Reply], path: str, **options: Any) -> list[Reply]:
        def read(_: Requester, element: object) -> Reply:
            return kind.model_validate(element)

        arguments = combine_kwargs(**options)
        with self._explained():
            try:
                return list(PaginatedList(read, self._requester, "GET", path, _kwargs=arguments))
            except AttributeError:  # canvasapi's way to say that the next page is on another site.
                raise CanvasError(
                    f"A list from {self.address.site} goes on at another address. "
                    "Use the one that Canvas's own links have."
                ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """The libraries' own messages quote whole addresses and replies, so none is passed on."""
        try:
            yield
        except exceptions.InvalidAccessToken:
            raise Outage(
                f"{self.address.site} does not accept the token. It may have expired."
            ) from None
        except exceptions.ResourceDoesNotExist:
            raise NotFound("Canvas has no such course, assignment or student.") from None
        except (exceptions.Unauthorized, exceptions.Forbidden) as error:
            said = self._quoted(error)
            raise CanvasError(f"Canvas does not let the token's owner do this: {said}") from None
        except (exceptions.BadRequest, exceptions.UnprocessableEntity) as error:
            raise CanvasError(f"Canvas refused: {self._quoted(error)}") from None
        except exceptions.CanvasException as error:
            raise Outage(f"Canvas failed: {self._quoted(error)}.") from None
        except (ValidationError, requests.JSONDecodeError):
            raise Outage(f"{self.address.site} did not answer as Canvas's API does.") from None
        except requests.RequestException as error:
            raise _network_error(error) from None

    def _quoted(self, error: Exception) -> str:
        return " ".join(str(error).replace(self._token, "(the token)").split())[:200]


def _network_error(error: requests.RequestException) -> CanvasError:
    url = getattr(error.request, "url", None)
    site = transport.site_of(url) if url else "the server"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return (Outage if status >= 500 else CanvasError)(f"{site} answered with error {status}.")
    if isinstance(error, requests.Timeout):
        return Outage(f"No answer came from {site} within {transport.TIMEOUT} seconds.")
    if isinstance(error, requests.exceptions.SSLError):
        return Outage(f"The certificate of {site} could not be verified.")
    return Outage(f"The connection to {site} failed.")


class Patience:
    """One student's failure must not stop the others, and an outage must not be waited out."""

    LIMIT = 4

    def __init__(self) -> None:
        self._in_a_row = 0

    def note(self, error: CanvasError | None) -> None:
        self._in_a_row = self._in_a_row + 1 if isinstance(error, Outage) else 0

    @property
    def has_run_out(self) -> bool:
        return self._in_a_row >= self.LIMIT
