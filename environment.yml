# conda env create -f environment.yml && conda activate halfmeasures && halfmeasures start
name: halfmeasures
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - libgcc  # On Linux, MXNet's wheel needs its libgomp and libquadmath.
  - pip
  - pip:
      - -c constraints.txt
      - -e .[course]
