#!/usr/bin/env bash
# Runs the gate that ARGS describes, writes the comment and the step summary, and exits as the gate does.
set -euo pipefail
work=$(mktemp -d "$RUNNER_TEMP/paribench.XXXXXX")
folder=$work/run
comment=$work/comment.md

# ARGS is the workflow's own text, like a step's `run`. Its line ends only separate words.
args=()
eval "args=(${ARGS:?}
)"
flags=(--out "$folder" --format markdown)
[[ " ${args[*]} " == *" --gate "* ]] || flags+=(--gate)
[[ ${REPORT_ONLY:-} != true ]] || flags+=(--report-only)
if commit=$(git rev-parse HEAD 2>/dev/null); then
  flags+=(--label "commit=$commit")
fi

code=0
paribench run "${args[@]}" "${flags[@]}" >"$comment" || code=$?

if [[ ! -s $comment ]]; then
  echo "The gate could not be run. The job's log says why." >"$comment"
elif [[ ${EXPLAIN:-} == true ]] && grep -q '^  "verdict": "fail"' "$folder/summary.json"; then
  # A run does not store its launch command, so that is given again.
  again=()
  for place in "${!args[@]}"; do
    case ${args[place]} in
    --launch) again+=(--launch "${args[place + 1]}") ;;
    --launch=*) again+=("${args[place]}") ;;
    esac
  done
  if paribench explain "$folder" ${again[@]+"${again[@]}"} >&2; then
    # A run with failed requests is reported too, with exit code 3.
    paribench report "$folder" --format markdown >"$comment" || (($? == 3))
  fi
fi

# Anyone who can read the repository can download an artifact, so your own requests stay out of it.
artifact=$folder
if grep -qs '"is_private": true' "$folder/run.json"; then
  artifact=$work/export
  # A run that stopped early, or lost requests, has no export.
  paribench baseline "$folder" --out "$artifact" || mkdir -p "$artifact"
  cp "$comment" "$artifact"
fi

cat "$comment" >>"$GITHUB_STEP_SUMMARY"
{
  echo "exit-code=$code"
  echo "comment=$comment"
  [[ ! -d $folder ]] || echo "folder=$folder"
  [[ ! -d $artifact ]] || echo "artifact=$artifact"
} >>"$GITHUB_OUTPUT"
exit "$code"
