"""A job as the one line of JSON that goes into a container."""

import json
from base64 import b64decode, b64encode

from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.classroom.workers.jobs import Job, WorkerPlan
from halfmeasures.grading.runs import Settings


def pack(plan: WorkerPlan, job: Job, master: bytes, judges: bytes) -> bytes:
    """`master` is the lesson's, for its hidden tests, or empty. `judges` is that package's zip."""
    settings = plan.settings
    message = {
        "settings": {"seed": settings.seed, "timeout": settings.timeout, "secret": settings.secret},
        "limits": dict(plan.limits),
        "fork": plan.fork,
        "job": vars(job),
        "master": master,
        "judges": judges,
    }
    return json.dumps(message, default=lambda content: b64encode(content).decode()).encode() + b"\n"


def unpack(line: bytes) -> tuple[WorkerPlan, Job, bytes, bytes]:
    """The plan has no sandbox, since the container is one."""
    message = json.loads(line)
    settings, limits = Settings(**message["settings"]), KernelLimits(**message["limits"])
    job = message["job"]
    job["content"] = b64decode(job["content"])
    job["files"] = {name: b64decode(content) for name, content in job["files"].items()}
    plan = WorkerPlan(settings, limits, sandbox=False, fork=message["fork"])
    return plan, Job(**job), b64decode(message["master"]), b64decode(message["judges"])
