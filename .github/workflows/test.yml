# The checks that need no reference data and no real engine. `.ci/run` has them all.
name: Test
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-${{ hashFiles('Cargo.lock') }}
      - run: cargo fmt --check
      - run: rustfmt --check --edition 2024 src/backend/engines/*.rs src/run/passes/*.rs
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: shellcheck action/*.sh benches/*.sh engines/engines .ci/run
      - run: cargo test --locked
