#!/usr/bin/env bash
# Imitate a Binder build with micromamba, on a clone of the committed tree: create the environment,
# run postBuild, and verify the lessons there. It fails if the server does not open on the welcome
# notebook, or if the server and one lesson's kernel pass 2 GB together. This is not Binder itself.
#
#     scripts/binder_stack.sh [LESSON ...]
set -euo pipefail

work=$(mktemp -d)
trap 'kill "${server:-}" 2>/dev/null || true; rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/repository"
cd "$work/repository"
export XDG_CONFIG_HOME="$work/config" JUPYTER_CONFIG_DIR="$work/jupyter"
export JUPYTER_RUNTIME_DIR="$work/runtime"

micromamba create --quiet --yes --prefix "$work/env" --file binder/environment.yml
export PATH="$work/env/bin:$PATH"
PIP_QUIET=1 binder/postBuild

as_root=()
[ "$(id -u)" != 0 ] || as_root=(--allow-root)
jupyter-lab --no-browser --ip=127.0.0.1 "${as_root[@]}" 2> "$work/server.log" &
server=$!
halfmeasures verify "$@" --out "$work/results"

python - "$server" "$work/results/report.json" <<'PYTHON'
import json
import sys
from urllib.request import urlopen

import psutil
from jupyter_server.serverapp import list_running_servers

[server] = list_running_servers()
page = urlopen(f"{server['url']}?token={server['token']}")
assert "/lab/tree/course/welcome.ipynb" in page.url, f"It opens on {page.url}"
held = psutil.Process(int(sys.argv[1])).memory_info().rss / 2**20
with open(sys.argv[2]) as report:
    kernel = max(lesson["peak_memory_mb"] for lesson in json.load(report)["lessons"])
print(f"It opens on the welcome notebook. Server {held:.0f} MB, largest kernel {kernel} MB.")
assert held + kernel < 2000
PYTHON
