# Turns an issue into a pull request, when someone with write access labels it `okstra`.
# Copy it to .github/workflows/, and see docs/guides/github-action.md.
name: Issue to pull request

on:
  issues:
    types: [labeled]

permissions: {}

jobs:
  resolve:
    if: github.event.label.name == 'okstra'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    concurrency: issue-${{ github.event.issue.number }}
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - run: npm install --global @anthropic-ai/claude-code
        working-directory: ${{ runner.temp }}

      # The action reads the issue from the event's file. Do not pass its text in.
      - uses: OWNER/okstra-workers@COMMIT # the repository that you have it from, and a commit that you trust
        with:
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          check: pytest -q # your own tests
          budget-usd: 10
