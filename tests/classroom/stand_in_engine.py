"""A STAND-IN for the `podman` command, made of bubblewrap: `python THIS BWRAP STORE COMMAND ...`.

`build` unpacks the wheel beside the tests' own packages, and reads no Dockerfile. `run` gives the
namespaces, the user and the read-only root that its options ask for, and no limits.
"""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

BWRAP, STORE, COMMAND, *WORDS = sys.argv[1:]
BORROWED = Path(sysconfig.get_path("purelib"))


def folder_of(image):
    return Path(STORE, image.rpartition(":")[2])


def build(_, image, context):
    venv.create(folder := folder_of(image), symlinks=True)
    site = next(folder.glob("lib/*/site-packages"))
    zipfile.ZipFile(next(Path(context).glob("*.whl"))).extractall(site)
    (site / "borrowed.pth").write_text(str(BORROWED))
    prepare = Path(context, "Dockerfile").read_text().partition("/python -I ")[2].split()
    subprocess.run([folder / "bin/python", "-I", *prepare], check=True)


def run(*words):
    options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    image, *arguments = (word for word in words if not word.startswith("--"))
    assert not {"volume", "mount", "privileged"} & options.keys()
    user = options.get("user", "0").partition(":")[0]
    command = [BWRAP, "--unshare-all", "--die-with-parent", "--uid", user, "--clearenv"]
    command += ["--share-net"] * (options.get("network") != "none")
    command += ["--as-pid-1"] * (options.get("init") == "false")
    command += ["--cap-drop", "ALL"] * (options.get("cap-drop") == "ALL")
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", options["tmpfs"].partition(":")[0]]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/fonts", sys.base_prefix, BORROWED):
        command += ["--ro-bind-try", path, path]
    command += ["--tmpfs", BORROWED / "halfmeasures"] * (BORROWED / "halfmeasures").exists()
    command += ["--ro-bind", folder_of(image), "/opt/venv", "--chdir", options["workdir"]]
    command += ["--remount-ro", "/"] * ("read-only" in options)
    command += ["--setenv", *options["env"].split("="), options["entrypoint"], *arguments]
    os.execv(BWRAP, command)


with Path(STORE, "log").open("a") as log:
    print(COMMAND, file=log)
if COMMAND == "images" and folder_of(WORDS[-1]).exists():
    print("0123456789ab")
elif COMMAND in ("build", "run"):
    {"build": build, "run": run}[COMMAND](*WORDS)
