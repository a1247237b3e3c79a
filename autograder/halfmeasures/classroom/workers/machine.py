"""What this machine has to offer: cores, memory and GPUs."""

import math
import os
import subprocess
from pathlib import Path

import psutil

WORKER_MEMORY = 3 * 2**29  # A worker, its fork server and a kernel that trains.


def gpus() -> list[str]:
    """The NVIDIA cards that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        listed = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not listed.stdout.split():
        return listed.stdout.split()
    return [card for card in chosen.replace(",", " ").split() if not card.startswith("-")]


def default_jobs() -> int:
    """One worker a core, as far as the memory goes. A container's quota counts."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    memory = psutil.virtual_memory().available
    if len(quota := _cgroup("cpu.max")) == 2:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    memory = min([memory, *_cgroup("memory.max")])
    return max(1, min(cores, memory // WORKER_MEMORY))


def memory_limit() -> int:
    """In bytes: the machine's, or its container's."""
    quotas = (*_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes"))
    return min([psutil.virtual_memory().total, *quotas])


def _cgroup(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []
