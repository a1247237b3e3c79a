"""Open JupyterLab on a learner's folder."""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from halfmeasures.lab.hints import SOLUTIONS_VARIABLE
from halfmeasures.lab.workspace import WELCOME

# Turns off nbgrader's instructor panels and the news pop-up, which only distract a learner.
_CONFIG = Path(__file__).with_name("jupyter_config")


def open_lab(folder: Path, *, browser: bool, port: int | None, solutions: bool) -> int:
    """Become JupyterLab, with its usual token, listening on this machine only."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise ModuleNotFoundError(name="jupyterlab")
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}"]
    command += [f"--LabApp.default_url=/lab/tree/{WELCOME}"]
    command += ["--ServerApp.jpserver_extensions", "nbgrader=False"]
    command += [] if browser else ["--no-browser"]
    command += [] if port is None else [f"--port={port}"]
    command += ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    if os.name == "posix":  # Its terminal may otherwise be a login shell, which resets the PATH.
        terminal = {"shell_command": [os.environ.get("SHELL") or "sh"]}
        command += [f"--ServerApp.terminado_settings={json.dumps(terminal)}"]
    paths = filter(None, [str(_CONFIG), os.environ.get("JUPYTER_CONFIG_PATH")])
    environment = os.environ | {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "JUPYTER_CONFIG_PATH": os.pathsep.join(paths),
        "JUPYTER_PREFER_ENV_PATH": "1",  # The kernel called python3 must be this environment's.
    }
    if not solutions:
        environment[SOLUTIONS_VARIABLE] = "off"
    sys.stdout.flush()
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    return subprocess.run(command, env=environment).returncode
