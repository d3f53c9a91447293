# A gate on every branch, against the baseline that main stored for its nearest ancestor.
# The agents need paribench, and must share the folder BASELINES.
env:
  BASELINES: /shared/baselines
  SERVE: vllm serve meta-llama/Llama-3.1-8B-Instruct --port 8000
steps:
  - label: Record the baseline
    if: build.branch == pipeline.default_branch
    commands:
      - pip install .
      - paribench run quick-long-context --launch "$$SERVE" --out run
      - paribench baseline run --store "$$BASELINES"
  - label: Gate
    if: build.branch != pipeline.default_branch
    artifact_paths: run/**/*
    command: |
      pip install .
      code=0
      paribench run --launch "$$SERVE" --baseline "$$BASELINES" --gate --stop-early \
        --out run --format markdown > comment.md || code=$$?
      if [ "$$code" = 1 ] && paribench explain run --launch "$$SERVE"; then
        paribench report run --format markdown > comment.md
      fi
      style=error
      if [ "$$code" = 0 ]; then style=success; fi
      if [ -s comment.md ]; then buildkite-agent annotate --context paribench --style "$$style" < comment.md; fi
      exit "$$code"
