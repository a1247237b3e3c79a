"""Give lesson 02 a Jupyter kernel of its own, with MXNet's CUDA 11 build. Linux on x86-64 only.

    python3 scripts/mxnet_gpu_kernel.py [FOLDER]

TensorFlow needs CUDA 12, and the two sets of libraries cannot share an environment. The script
ends by listing any library that does not resolve; only the driver's may be missing.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KERNEL = "halfmeasures-mxnet-gpu"
DRIVER = {"libcuda.so.1", "libnvidia-ml.so.1"}
PACKAGES = """
mxnet-cu117==1.9.1 ipykernel nvidia-cuda-runtime-cu11==11.7.99 nvidia-cuda-nvrtc-cu11==11.7.99
nvidia-cublas-cu11==11.10.3.66 nvidia-cudnn-cu11==8.5.0.96 nvidia-cufft-cu11==10.9.0.58
nvidia-curand-cu11==10.2.10.91 nvidia-cusolver-cu11==11.4.0.1 nvidia-nccl-cu11==2.14.3
nvidia-cusparse-cu11==11.7.4.91 nvidia-nvtx-cu11==11.7.91
"""


def main() -> int:
    parser = argparse.ArgumentParser(description="Make lesson 02's GPU kernel.")
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / ".venv-mxnet-gpu")
    folder = parser.parse_args().folder.resolve()
    venv.create(folder, with_pip=True, symlinks=True)
    python = folder / "bin/python"
    pip = [python, "-m", "pip", "install", "--quiet", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, "-e", ROOT, *PACKAGES.split()], check=True)

    [site] = folder.glob("lib/python*/site-packages")
    libraries = os.pathsep.join(map(str, sorted(site.glob("nvidia/*/lib"))))
    register = [python, "-m", "ipykernel", "install", "--user", "--name", KERNEL]
    label = ["--display-name", "Half Measures: MXNet on a GPU"]
    subprocess.run([*register, *label, "--env", "LD_LIBRARY_PATH", libraries], check=True)

    linked = subprocess.run(
        ["ldd", site / "mxnet/libmxnet.so", *site.glob("nvidia/cudnn/lib/*.so.*")],
        env=os.environ | {"LD_LIBRARY_PATH": libraries},
        check=True,
        capture_output=True,
        text=True,
    )
    missing = {line.split()[0] for line in linked.stdout.splitlines() if "not found" in line}
    if missing - DRIVER:
        print("These libraries do not resolve:", *sorted(missing - DRIVER), file=sys.stderr)
        return 1
    print("Every library resolves" + (" but the NVIDIA driver's." if missing else "."))
    print(f"Use it with: halfmeasures verify 02 --kernel 02={KERNEL}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
