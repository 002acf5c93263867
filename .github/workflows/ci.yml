name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # ci/package installs from the checkout's git URL
      - uses: actions/setup-python@v5
        with:
          python-version: | # the last is the default
            3.12
            3.11
      - run: .ci/run
