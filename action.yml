name: paribench gate
description: Gate a change to an LLM server, and keep one comment with the verdict up to date
inputs:
  args:
    description: What follows `paribench run`, as a shell would read it
    required: true
  name:
    description: Tells this gate's comment and artifact from those of other gates
    default: gate
  report-only:
    description: With `true`, a gate that fails or is inconclusive does not fail the job. A broken run still does
    default: "false"
  explain:
    description: With `true`, a failed gate is followed by `paribench explain`, whose finding joins the comment
    default: "true"
  token:
    description: For the comment. It needs the permission `pull-requests` to write
    default: ${{ github.token }}
outputs:
  exit-code:
    description: That of `paribench run`
    value: ${{ steps.gate.outputs.exit-code }}
  folder:
    description: The run folder
    value: ${{ steps.gate.outputs.folder }}
runs:
  using: composite
  steps:
    - name: Install paribench
      shell: bash
      run: '"$GITHUB_ACTION_PATH/action/install.sh"'
    - name: Run the gate
      id: gate
      shell: bash
      env:
        ARGS: ${{ inputs.args }}
        NAME: ${{ inputs.name }}
        REPORT_ONLY: ${{ inputs.report-only }}
        EXPLAIN: ${{ inputs.explain }}
      run: '"$GITHUB_ACTION_PATH/action/gate.sh"'
    - name: Comment the verdict
      if: ${{ !cancelled() && github.event.pull_request.number }}
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NAME: ${{ inputs.name }}
        NUMBER: ${{ github.event.pull_request.number }}
        COMMENT: ${{ steps.gate.outputs.comment }}
      run: '"$GITHUB_ACTION_PATH/action/comment.sh"'
    - name: Keep the run
      if: ${{ !cancelled() && steps.gate.outputs.artifact }}
      uses: actions/upload-artifact@v4
      with:
        name: paribench-${{ inputs.name }}
        path: ${{ steps.gate.outputs.artifact }}
