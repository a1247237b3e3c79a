# The root's environment.yml, less its pip section: Binder solves this file before it copies the
# repository, so postBuild installs the rest. A test holds the two together.
name: halfmeasures
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - libgcc
  - numpy=1.26.4
  - pytorch-cpu=2.13  # On Linux, pip's build brings gigabytes of CUDA libraries.
  - pip
