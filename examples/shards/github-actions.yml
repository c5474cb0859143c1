# Sweeps Redis on four machines, and merges their results. Copy it into .github/workflows/.
name: sweep

on:
  workflow_dispatch:
  schedule:
    - cron: "0 2 * * *"

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      # In your own project, check out Landfall's repository here, and build your system too.
      - uses: actions/checkout@v4
      - run: rustup update stable && cargo +stable install --locked --path controller --root built
      - uses: actions/upload-artifact@v4
        with:
          name: landfall
          path: built/bin/landfall

  sweep:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      K: ${{ matrix.shard }}
      N: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: landfall
      - run: sudo install landfall /usr/local/bin/
      - run: sudo apt-get update && sudo apt-get install -y redis-server
      # A finding exits with 1, and any other shard with 3. The merged report decides.
      - name: Sweep
        run: |
          sudo env "PATH=$PATH" landfall sweep examples/sweep/redis.toml --scenario S2 \
            --shard "$K/$N" --budget 30m --out "shards/shard-$K" || test $? -ne 2
      # A shard's folder holds the plan and the logs with their secrets.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards/
          overwrite: true

  report:
    needs: sweep
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: landfall
      - run: sudo install landfall /usr/local/bin/
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      # A budget that ran out and a missing shard both exit with 3, and only the status tells which.
      - name: Merge
        run: |
          landfall report shards/* --out merged || test $? -eq 3
          grep -q '^  "status": "DONE' merged/findings/report.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: merged
          path: merged/
          overwrite: true
