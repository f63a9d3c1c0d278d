# Reviews each pull request. Copy it to .github/workflows/, and see docs/guides/github-action.md.
name: Review

on:
  pull_request:
    types: [opened, reopened, synchronize, ready_for_review]

permissions: {}

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # Requests from forks and from Dependabot get no secrets. Do not use pull_request_target to give them any.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
      && !github.event.pull_request.draft
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
      security-events: write # only for the last step
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false

      - run: npm install --global @anthropic-ai/claude-code
        working-directory: ${{ runner.temp }}

      - id: review
        uses: OWNER/okstra-workers@COMMIT # the repository that you have it from, and a commit that you trust
        with:
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          budget-usd: 5

      # A private repository needs code scanning turned on for this.
      - if: ${{ !cancelled() && steps.review.outputs.sarif != '' && !github.event.repository.private }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.review.outputs.sarif }}
          ref: refs/pull/${{ github.event.pull_request.number }}/head
          sha: ${{ github.event.pull_request.head.sha }}
