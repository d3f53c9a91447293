# Builds a wheel and an archive for each platform, and attaches them to a draft release.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --out wheels
      - name: Try the wheel, and pack its binary
        env:
          TARGET: ${{ matrix.target }}
        run: |
          python -m venv trial
          trial/bin/pip install wheels/*.whl
          trial/bin/paribench run quick-parity --dry-run
          mkdir release
          cp wheels/*.whl release
          tar czf "release/paribench-$TARGET.tar.gz" README.md LICENSE -C trial/bin paribench
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: release
  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" release/* --draft --generate-notes
  # Name this workflow and the environment `pypi` as a trusted publisher on PyPI, and then set the
  # repository's variable PUBLISH_TO_PYPI to `true`.
  publish:
    if: github.ref_type == 'tag' && vars.PUBLISH_TO_PYPI == 'true'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: mkdir dist && cp release/*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1
