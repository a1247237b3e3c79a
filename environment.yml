# conda env create -f environment.yml && conda activate halfmeasures && halfmeasures start
name: halfmeasures
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - libgcc  # On Linux, MXNet's wheel needs its libgomp and libquadmath.
  - numpy=1.26.4
  - pytorch-cpu=2.13  # On Linux, pip's build brings gigabytes of CUDA libraries.
  - pip
  - pip:
      - -c constraints.txt
      - -e .[course]
