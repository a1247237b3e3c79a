name: Sweeps

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sweeps:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # Debian's Chromium is an ordinary package, and bubblewrap needs the right to make namespaces.
    container:
      image: python:3.11-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: bash .ci/run -m sweep
