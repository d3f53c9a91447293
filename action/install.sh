#!/usr/bin/env bash
# Builds paribench from this action's own source, unless the runner has one already.
set -euo pipefail
if command -v paribench >/dev/null; then
  paribench --version
  exit
fi
if ! command -v cargo >/dev/null; then
  echo "This runner has neither paribench nor cargo. Install one of them in an earlier step." >&2
  exit 2
fi
root=$RUNNER_TEMP/paribench-install
# A self-hosted runner keeps its tool cache, so only its first build is slow.
cargo install --locked --no-default-features --path "$GITHUB_ACTION_PATH" --root "$root" \
  --target-dir "${RUNNER_TOOL_CACHE:-$RUNNER_TEMP}/paribench-build"
echo "$root/bin" >>"$GITHUB_PATH"
