# The root's environment.yml, less its pip section: Binder solves this file before it copies the
# repository, so postBuild installs the rest. A test holds the two together.
name: halfmeasures
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - libgcc
  - pip
