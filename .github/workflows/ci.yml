name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  part:
    if: github.event_name != 'schedule'
    strategy:
      fail-fast: false
      matrix:
        part: [quick, hadoop, schedulers, rest]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container: &debian
      image: mambaorg/micromamba:2-debian12-slim
      # The suites make network and mount namespaces, and wait for orphaned processes to be reaped.
      options: --user root --privileged --init --shm-size 2g
    env:
      PART: ${{ matrix.part }}
    steps: &steps
      - name: Install git, without which the checkout has no history
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates git
          git config --system --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade tests run earlier releases.
          persist-credentials: false
      - run: .ci/run "$PART"

  nightly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    container: *debian
    env:
      PART: nightly
    steps: *steps
