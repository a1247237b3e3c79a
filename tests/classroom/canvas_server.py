"""A stand-in for Canvas, written from its API's documentation. It is not Canvas.

It serves one course with one assignment on one loopback port, and its files on another.
"""

import email
import itertools
import json
import re
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "7~aTeachersTokenThatMustStaySecret"
SIGNATURE = "aSignatureThatOpensAFile"
DUE = datetime(2026, 3, 1, 23, 59, tzinfo=UTC)
TEACHER, PAGE_SIZE = 1, 2
COURSE = "/api/v1/courses/12"
ASSIGNMENT = f"{COURSE}/assignments/345"
HANG_UP = None


class Request(NamedTuple):
    is_to_canvas: bool
    method: str
    path: str
    fields: list[tuple[str, str]]
    headers: dict[str, str]
    body: bytes

    def all(self, name):
        return [value for key, value in self.fields if key == name]

    def get(self, name):
        return next(iter(self.all(name)), None)


def reply(content, status=200, **headers):
    return status, headers, content if isinstance(content, bytes) else json.dumps(content).encode()


def error(status, message, **headers):
    return reply({"errors": [{"message": message}]}, status, **headers)


class StandInCanvas:
    """`intercept(request)` may give a reply in place of the usual one, which is `answer`'s."""

    def __init__(self):
        self.assignment = {
            "id": 345,
            "name": "Week 1",
            "points_possible": 20.0,
            "grading_type": "points",
            "group_category_id": None,
            "grade_group_students_individually": False,
            "anonymize_students": False,
            "moderated_grading": False,
        }
        self.users, self.students, self.submissions, self.groups = {}, [], {}, {}
        self.files, self.requests, self.late_policy = {}, [], None
        self.intercept, self.confirms_by_redirect = self.answer, True
        self._ids = itertools.count(5001)
        self._servers = [self._serve(is_canvas) for is_canvas in (True, False)]
        self.site, self.file_site = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)
        self.address = f"{self.site}/courses/12/assignments/345"

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def enrol(self, number, name, is_student=True, due=DUE):
        first, _, last = name.rpartition(" ")
        self.users[number] = {
            "id": number,
            "name": name,
            "sortable_name": f"{last}, {first}",
            "sis_user_id": f"s{number}",
            "login_id": f"user{number}",
        }
        self.students += [number] * is_student
        self.submissions[number] = {
            "user_id": number,
            "attempt": None,
            "submitted_at": None,
            "cached_due_date": due,
            "late_policy_status": None,
            "excused": None,
            "entered_score": None,
            "grade_matches_current_submission": True,
            "submission_comments": [],
        }

    def hand_in(self, number, files, hours_late=-5):
        """A group's members all get the attempt. With no files, it is a text entry."""
        attachments = [self._store(name, content) for name, content in files.items()]
        for each in map(self.submissions.get, self._group_of(number)):
            each["attempt"] = (each["attempt"] or 0) + 1
            each["submitted_at"] = DUE + timedelta(hours=hours_late)
            each["submission_type"] = "online_upload" if files else "online_text_entry"
            each["attachments"] = attachments
            each["grade_matches_current_submission"] = each["entered_score"] is None
        return attachments

    def grades(self):
        """As the gradebook shows them."""
        shown = {n: "EX" if s["excused"] else self._score(s) for n, s in self.submissions.items()}
        return {number: grade for number, grade in shown.items() if grade is not None}

    def pages(self, number):
        """The attempt, name and text of each file in a student's comments."""
        return [
            (comment["attempt"], file["display_name"], self.files[file["id"]][1].decode())
            for comment in self.submissions[number]["submission_comments"]
            for file in comment["attachments"]
        ]

    def writes(self):
        return [each for each in self.requests if each.method != "GET"]

    def answer(self, request):
        if not request.is_to_canvas:
            return self._file_host(request)
        if found := re.fullmatch(r"/files/(\d+)/download", request.path):
            return reply(b"", 302, Location=f"{self.file_site}/{found[1]}?signed={SIGNATURE}")
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return error(401, "Invalid access token.", **{"WWW-Authenticate": "Bearer"})
        routes = {
            f"GET {ASSIGNMENT}": lambda _: reply(self.assignment),
            f"GET {COURSE}/users": self._users,
            f"GET {COURSE}/late_policy": self._late_policy,
            f"GET {ASSIGNMENT}/submissions": self._submissions,
            rf"GET {ASSIGNMENT}/submissions/(\d+)": lambda r, n: reply(self._shown(r, n)),
            rf"PUT {ASSIGNMENT}/submissions/(\d+)": self._update,
            rf"POST {ASSIGNMENT}/submissions/(\d+)/comments/files": self._begin_upload,
            r"GET /api/v1/files/(\d+)(?:/create_success)?": self._confirm_upload,
            r"GET /api/v1/group_categories/9/groups": lambda r: self._ids_of(r, self.groups),
            r"GET /api/v1/groups/(\d+)/users": lambda r, n: self._ids_of(r, self.groups[n]),
        }
        for pattern, route in routes.items():
            if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                return route(request, *map(int, found.groups()))
        return error(404, "The specified resource does not exist.")

    def _paged(self, request, rows):
        page = int(request.get("page") or 1)
        same = [field for field in request.fields if field[0] != "page"]
        links = {"current": page} | ({"next": page + 1} if page * PAGE_SIZE < len(rows) else {})
        header = ",".join(
            f'<{self.site}{request.path}?{urlencode([*same, ("page", n)])}>; rel="{name}"'
            for name, n in links.items()
        )
        return reply(rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], Link=header)

    def _ids_of(self, request, numbers):
        return self._paged(request, [{"id": number} for number in numbers])

    def _users(self, request):
        numbers = self.students if request.all("enrollment_type[]") == ["student"] else self.users
        rows = [dict(self.users[number]) for number in numbers]
        for row in rows if "email" in request.all("include[]") else ():
            row["email"] = f"{row['login_id']}@example.edu"
        return self._paged(request, rows)

    def _late_policy(self, _):
        if self.late_policy is None:
            return error(404, "The specified resource does not exist.")
        policy = {"late_submission_deduction": self.late_policy, "late_submission_interval": "day"}
        return reply({"late_policy": policy | {"late_submission_deduction_enabled": True}})

    def _submissions(self, request):
        return self._paged(request, [self._shown(request, number) for number in self.submissions])

    def _lateness(self, submission):
        came, due = submission["submitted_at"], submission["cached_due_date"]
        seconds = max(0, int((came - due).total_seconds())) if came and due else 0
        status = submission["late_policy_status"]
        is_late = (status == "late" if status else seconds > 0) and not submission["excused"]
        return is_late, seconds

    def _score(self, submission):
        (is_late, seconds), score = self._lateness(submission), submission["entered_score"]
        if score is None or not (is_late and self.late_policy):
            return score
        days = -(-seconds // 86400)
        return max(0, score - days * self.late_policy * self.assignment["points_possible"] / 100)

    def _shown(self, request, number):
        shown, included = dict(self.submissions[number]), request.all("include[]")
        shown["late"], shown["seconds_late"] = self._lateness(shown)
        shown["score"] = self._score(shown)
        for name in ("submitted_at", "cached_due_date"):
            shown[name] = shown[name] and f"{shown[name]:%Y-%m-%dT%H:%M:%SZ}"
        if not shown.get("attachments"):
            shown.pop("attachments", None)
        if "submission_comments" not in included and request.method == "GET":
            del shown["submission_comments"]
        return shown | ({"user": self.users[number]} if "user" in included else {})

    def _group_of(self, number):
        return next((each for each in self.groups.values() if number in each), [number])

    def _update(self, request, number):
        own, grade = self.submissions[number], request.get("submission[posted_grade]")
        if request.get("submission[excuse]") == "true":
            own |= {"excused": True, "entered_score": None}
        elif grade is not None:
            is_alone = self.assignment["grade_group_students_individually"]
            for each in map(self.submissions.get, [number] if is_alone else self._group_of(number)):
                if each is own or not each["excused"]:
                    each |= {"excused": False, "entered_score": self._points(grade)}
                    each["grade_matches_current_submission"] = True
        if text := request.get("comment[text_comment]"):
            comment = {
                "id": next(self._ids),
                "author_id": TEACHER,
                "comment": text,
                "attempt": int(request.get("comment[attempt]") or 1),
                "attachments": [self.files[int(n)][0] for n in request.all("comment[file_ids][]")],
            }
            to_all = request.get("comment[group_comment]") == "true"
            for each in self._group_of(number) if to_all else [number]:
                self.submissions[each]["submission_comments"].append(comment)
        return reply(self._shown(request, number))

    def _points(self, grade):
        most = self.assignment["points_possible"]
        if grade.endswith("%"):
            return most * float(grade[:-1]) / 100
        if self.assignment["grading_type"] == "gpa_scale" and grade == "4":
            return most  # The name of the scheme's best grade.
        return float(grade) if grade else None

    def _store(self, name, content):
        number = next(self._ids)
        url = f"{self.site}/files/{number}/download?verifier={SIGNATURE}"
        described = {"id": number, "display_name": name, "size": len(content), "url": url}
        self.files[number] = described, content
        return described

    def _begin_upload(self, request, _):
        signed = {"key": request.get("name"), "signed": SIGNATURE}
        return reply({"upload_url": f"{self.file_site}/upload", "upload_params": signed})

    def _confirm_upload(self, _, number):
        return reply(self.files[number][0])

    def _file_host(self, request):
        if request.method == "GET":
            is_signed = request.get("signed") == SIGNATURE
            return reply(self.files[int(request.path[1:])][1]) if is_signed else reply(b"", 403)
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        parts = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in email.message_from_bytes(head + request.body).get_payload()
        }
        if list(parts) != ["key", "signed", "file"] or parts["signed"] != SIGNATURE.encode():
            return reply(b"", 403)
        file = f"{self.site}/api/v1/files/{self._store(parts['key'].decode(), parts['file'])['id']}"
        if self.confirms_by_redirect:
            return reply(b"", 301, Location=f"{file}/create_success?uuid={SIGNATURE}")
        return reply(b"", 201, Location=file)

    def _serve(self, is_canvas):
        canvas = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                form = body.decode() if "urlencoded" in self.headers.get("Content-Type", "") else ""
                fields = parse_qsl(f"{url.query}&{form}", keep_blank_values=True)
                headers = dict(self.headers)
                request = Request(is_canvas, self.command, url.path, fields, headers, body)
                canvas.requests.append(request)
                if (given := canvas.intercept(request)) is HANG_UP:
                    return
                status, headers, content = given
                with suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in ({"Content-Length": len(content)} | headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_PUT = do_POST = handle_any

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server
