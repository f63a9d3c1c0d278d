name: okstra-workers
description: Reviews a pull request, or turns a task or an issue into a checked pull request.

inputs:
  mode:
    description: "`review` or `pull-request`. Default: `review` for a pull request's event, else `pull-request`."
  task:
    description: What to do. For an issue's event, it is added to the issue's own text.
  job:
    description: A job file in the checkout. The other inputs win over it.
  template:
    description: "A ready-made job, in place of `job`. Default: `review`, in that mode."
  check:
    description: Shell lines that must exit 0 on the patch, one on each line. They add to the job's.
  budget-usd:
    description: What the run may spend, at list price.
  fail-if:
    description: Fails the step if this JMESPath finds anything in the result's data.
  api-key:
    description: The key that pays for `runtime`. Not needed with `config`, or with a fleet.
  runtime:
    description: "`claude`, `codex` or `gemini`. That CLI must be installed."
    default: claude
  model:
    description: "The model's id. Default: the CLI's own."
  config:
    description: A configuration file, in place of `api-key`, `runtime` and `model`.
  token:
    description: The forge's token, with which to push and to post.
    default: ${{ github.token }}

outputs:
  run-id:
    description: Empty if no run was started.
    value: ${{ steps.run.outputs.run-id }}
  status:
    description: The run's status. Without a run, `skipped` or `refused`.
    value: ${{ steps.keep.outputs.status || steps.run.outputs.status }}
  url:
    description: The pull request or the review.
    value: ${{ steps.keep.outputs.url || steps.run.outputs.url }}
  folder:
    description: The folder that holds the output, the patch and the receipt.
    value: ${{ steps.run.outputs.folder }}
  sarif:
    description: The file of findings in SARIF, if there is one.
    value: ${{ steps.keep.outputs.sarif }}

# Inputs reach the script as variables, never as a part of a shell line. Python runs with -I, so that it
# imports nothing from the checkout.
runs:
  using: composite
  steps:
    - name: Install okstra-workers
      id: install
      shell: bash
      run: |
        if ! python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          echo '::error::okstra-workers needs Python 3.11 or later. Add actions/setup-python before this step.'
          exit 2
        fi
        python3 -I -m venv "$RUNNER_TEMP/okstra-workers"
        "$RUNNER_TEMP/okstra-workers/bin/python" -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"

    - name: Run the job
      id: run
      shell: bash
      env:
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_TASK: ${{ inputs.task }}
        INPUT_JOB: ${{ inputs.job }}
        INPUT_TEMPLATE: ${{ inputs.template }}
        INPUT_CHECK: ${{ inputs.check }}
        INPUT_BUDGET_USD: ${{ inputs.budget-usd }}
        INPUT_FAIL_IF: ${{ inputs.fail-if }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_RUNTIME: ${{ inputs.runtime }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: exec "$RUNNER_TEMP/okstra-workers/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action.py" run

    # A step of its own, so that it also follows a run that was cancelled or timed out.
    - name: Save the result
      id: keep
      if: always() && steps.run.outputs.run-id != ''
      shell: bash
      env:
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_RUNTIME: ${{ inputs.runtime }}
        INPUT_CONFIG: ${{ inputs.config }}
        RUN_ID: ${{ steps.run.outputs.run-id }}
        RUN_FOLDER: ${{ steps.run.outputs.folder }}
      run: exec "$RUNNER_TEMP/okstra-workers/bin/python" -I "$GITHUB_ACTION_PATH/scripts/action.py" keep

    # Other servers need a version of upload-artifact that github.com refuses. There, the log gets the patch.
    - name: Upload the result
      if: always() && steps.run.outputs.run-id != '' && github.server_url == 'https://github.com'
      uses: actions/upload-artifact@v4
      with:
        name: okstra-workers-${{ steps.run.outputs.run-id }}
        path: ${{ steps.run.outputs.folder }}
