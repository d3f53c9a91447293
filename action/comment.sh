#!/usr/bin/env bash
# Posts the file COMMENT on pull request NUMBER, in place of this gate's earlier comment if there is one.
set -euo pipefail
export MARKER="<!-- paribench: $NAME -->"
body=$(mktemp "$RUNNER_TEMP/paribench-body.XXXXXX")
echo "$MARKER" >"$body"
if [[ -s ${COMMENT:-} ]]; then
  cat "$COMMENT" >>"$body"
else
  echo "The gate could not be run. The job's log says why." >>"$body"
fi

# A job's own token has no user, and comments as the bot.
AUTHOR=$(gh api user --jq .login 2>/dev/null) || AUTHOR='github-actions[bot]'
export AUTHOR
issues=repos/$GITHUB_REPOSITORY/issues
own='.[] | select(.user.login == env.AUTHOR and (.body | startswith(env.MARKER))) | .id'
id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$own" | tail -n 1)
if [[ -n $id ]]; then
  gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$body"
else
  gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$body"
fi
