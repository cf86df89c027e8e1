# Runs .ci/run, which is written for Debian and installs what it needs.
name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm
      # ThreadSanitizer's test turns off address randomization, and Chromium needs shared memory.
      options: --security-opt seccomp=unconfined --shm-size 2g
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "*"
      - run: .ci/run
