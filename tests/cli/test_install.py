"""What run.py installs, and from where. The installers are real, and the packages stand-ins."""

import http.server
import importlib.util
import os
import socket
import ssl
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from browser import served, serving

ROOT = Path(__file__).parents[2]
CPU, ORDINARY = {"torch-2.13.0+cpu"}, {"torch-2.13.0", "nvidia_cublas-13.0"}
WHO = ["uv", pytest.param("pip", marks=pytest.mark.sweep)]
# A project that needs nothing to build it: its editable wheel lies ready.
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
BACKEND = """import shutil
def build_editable(folder, *_, **__):
    shutil.copy(name := "project-1-py3-none-any.whl", folder)
    return name
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a build to choose.")


def publish(folder, name, version, more=""):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", head + more)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return path


@pytest.fixture
def server(tmp_path):
    """A mirror, which pip is set up to use, and a page of CPU builds."""
    publish(tmp_path / "simple/torch", "torch", "2.13.0", "Requires-Dist: nvidia-cublas")
    publish(tmp_path / "simple/nvidia-cublas", "nvidia_cublas", "13.0")
    publish(tmp_path / "simple/uv", "uv", "1")
    publish(tmp_path / "cpu", "torch", "2.13.0+cpu")
    with served(tmp_path) as address:
        yield address


@pytest.fixture
def run_py(tmp_path, server, monkeypatch):
    """In a project of its own, on a machine with no card."""
    root = tmp_path / "project"
    publish(root, "project", "1", 'Provides-Extra: torch\nRequires-Dist: torch; extra == "torch"')
    (root / "run.py").write_bytes((ROOT / "run.py").read_bytes())
    (root / "pyproject.toml").write_text(PROJECT)
    (root / "backend.py").write_text(BACKEND)
    (root / "constraints.txt").write_text("nvidia-cublas==13.0\ntorch==2.13.0\n")
    spec = importlib.util.spec_from_file_location("run", root / "run.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    venv.create(module.VENV, symlinks=True)
    # In place of a pip and a uv of its own, which take seconds to install, it borrows ours.
    module.PIP[:3] = [sys.executable, "-m", "pip", "--python", module.PYTHON]
    module.UV[0], module.has_nvidia_driver = sys.executable, lambda: False
    for name in (name for name in os.environ if name.startswith(("PIP_", "UV_"))):
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{server}/simple")
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HALFMEASURES_TORCH_WHEELS", f"{server}/cpu/")
    return module


def installed(run_py, by="uv"):
    """All but uv and the project, which must have been installed `by` that program."""
    found = {each.stem: each for each in run_py.VENV.glob("lib/*/site-packages/*.dist-info")}
    assert (found.pop("project-1") / "INSTALLER").read_text().strip() == by
    return set(found) - {"uv-1"}


@pytest.fixture(params=WHO)
def installer(request, run_py, monkeypatch):
    if request.param == "pip":
        monkeypatch.setenv("PIP_PREFER_BINARY", "1")  # A setting that uv cannot be given.
    return request.param


def test_with_no_card_pytorch_is_its_cpu_build(run_py, installer):
    run_py.install({"torch"})
    assert installed(run_py, installer) == CPU


def test_help_needs_no_extra(run_py, installer):
    run_py.install(run_py.extras_for(["start", "--help"], set()))
    assert installed(run_py, installer) == set()


@pytest.mark.parametrize("answers", ["no", pytest.param("never", marks=pytest.mark.sweep)])
def test_with_no_cpu_build_in_reach_the_ordinary_wheel_comes_with_a_warning(
    run_py, installer, answers, monkeypatch, capfd
):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if answers == "never":
            port.listen()
        address = f"http://127.0.0.1:{port.getsockname()[1]}/"
        monkeypatch.setenv("HALFMEASURES_TORCH_WHEELS", address)
        run_py.install({"torch"})
    assert installed(run_py, installer) == ORDINARY
    assert f"could not be had from {address}" in capfd.readouterr().err


@pytest.mark.parametrize("has_it", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_by_default_uv_asks_pytorchs_own_index(run_py, has_it, tmp_path, monkeypatch, capfd):
    """A proxy on this machine stands in for that index, and passes nothing on."""
    key, asked = tmp_path / "key.pem", []
    make_key = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=proxy"]
    subprocess.run([*make_key, "-keyout", key, "-out", key], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(key)
    if has_it:
        publish(tmp_path / "whl/cpu/torch", "torch", "2.13.0+cpu")

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            with tls.wrap_socket(self.connection, server_side=True) as inner:
                http.server.SimpleHTTPRequestHandler(inner, ("", 0), None, directory=tmp_path)

    monkeypatch.delenv("HALFMEASURES_TORCH_WHEELS")
    for name in (name for name in os.environ if name.lower().endswith("_proxy")):
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_INSECURE_HOST", "*")
    with serving(Proxy) as address:
        monkeypatch.setenv("HTTPS_PROXY", address)
        run_py.install({"torch"})
    assert {"pytorch" in host for host in asked} == {True}
    assert installed(run_py) == (CPU if has_it else ORDINARY)
    assert ("could not be had from PyTorch's own index" in capfd.readouterr().err) != has_it


def test_a_cpu_build_that_pip_knows_of_comes_first(run_py, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'simple'} {tmp_path / 'cpu'}")
    monkeypatch.setenv("HALFMEASURES_TORCH_WHEELS", str(tmp_path / "nowhere"))
    run_py.install({"torch"})
    assert installed(run_py) == CPU


@pytest.mark.sweep
def test_pips_own_links_count_beside_the_page_of_cpu_builds(run_py, tmp_path, monkeypatch):
    publish(tmp_path / "cpu", "torch", "2.13.0+cpu", "Requires-Dist: sympy")
    monkeypatch.setenv("PIP_FIND_LINKS", str(publish(tmp_path / "own", "sympy", "1").parent))
    run_py.install({"torch"})
    assert installed(run_py) == CPU | {"sympy-1"}


@pytest.mark.parametrize("has_card", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_a_card_or_the_wish_for_one_gets_the_cuda_build(run_py, has_card, monkeypatch):
    run_py.has_nvidia_driver = lambda: has_card
    if not has_card:
        monkeypatch.setenv("HALFMEASURES_TORCH_WHEELS", "cuda")
    run_py.install({"torch"})
    assert installed(run_py) == ORDINARY


def test_ones_own_pytorch_stays_with_its_libraries(run_py, installer, tmp_path):
    own = [
        publish(tmp_path, "torch", "2.9.1+cu126", "Requires-Dist: nvidia-cublas==12.6"),
        publish(tmp_path, "nvidia_cublas", "12.6"),
    ]
    subprocess.run([*run_py.UV, "--no-index", *own], check=True)
    run_py.install({"torch"})
    assert installed(run_py, installer) == {"torch-2.9.1+cu126", "nvidia_cublas-12.6"}


@pytest.mark.sweep
def test_pip_takes_over_where_uv_fails(run_py, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "gone"))  # pip only warns of that.
    run_py.install({"torch"})
    assert installed(run_py, "pip") == CPU


@pytest.mark.sweep
def test_pips_own_constraints_hold(run_py, tmp_path, monkeypatch):
    (tmp_path / "caps.txt").write_text("torch<2")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "caps.txt"))
    with pytest.raises(SystemExit, match="The installation failed"):
        run_py.install({"torch"})


def test_a_container_images_usual_settings_keep_uv_and_leave_no_cache(
    run_py, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_ROOT_USER_ACTION", "ignore")
    run_py.install({"torch"})
    assert installed(run_py, "uv") == CPU
    assert not (tmp_path / "cache/uv").exists()
