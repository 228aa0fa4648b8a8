# Copy this to .github/workflows/ in the repository that is measured. docs/comparing.md says which
# variables it needs. It only triggers the DAG, which writes the comment and the status itself.
name: Benchmark

# The label `benchmark` follows a branch of this repository. GitHub gives a fork's pull_request no
# identity, so a fork's commit is approved with the comment `/benchmark COMMIT`. A comment runs the
# default branch's copy of this file, with the repository's identity. So no step may check out or
# run anything from the pull request. The comment approves the cost, and does not vouch for the
# code: the DAG runs a fork's commit in a sandbox, or refuses it (docs/untrusted.md).
on:
  pull_request:
    types: [labeled, synchronize]
  issue_comment:
    types: [created]

permissions: {}

jobs:
  explain:
    if: >-
      github.event.label.name == 'benchmark' &&
      github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Say how a fork is measured
        env:
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: |
          echo "::warning::The label does not measure a fork. Read its code, then comment: /benchmark $HEAD"

  approve:
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/benchmark')
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: read
    outputs:
      head: ${{ steps.check.outputs.head }}
    steps:
      - name: Check who approved which commit
        id: check
        env:
          GH_TOKEN: ${{ github.token }}
          AUTHOR: ${{ github.event.comment.user.login }}
          COMMENT: ${{ github.event.comment.body }}
          NUMBER: ${{ github.event.issue.number }}
        run: |
          access=$(gh api "repos/$GITHUB_REPOSITORY/collaborators/$AUTHOR/permission" --jq .permission)
          if [[ $access != admin && $access != write ]]; then
            echo "::error::$AUTHOR has no write access. Ask a maintainer to comment."
            exit 1
          fi
          # The whole hash, since a fork can push after it was read, and can forge a short one.
          head=$(gh api "repos/$GITHUB_REPOSITORY/pulls/$NUMBER" --jq .head.sha)
          if [[ ! $COMMENT =~ ^/benchmark\ +([0-9a-f]{40})([[:space:]]|$) || ${BASH_REMATCH[1]} != "$head" ]]; then
            echo "::error::The comment does not name the newest commit. Read it, then comment: /benchmark $head"
            exit 1
          fi
          echo "head=$head" >>"$GITHUB_OUTPUT"

  trigger:
    needs: approve
    if: >-
      !cancelled() && (needs.approve.result == 'success' ||
      (github.event.pull_request.head.repo.full_name == github.repository &&
       (github.event.label.name == 'benchmark' ||
        (github.event.action == 'synchronize' &&
         contains(github.event.pull_request.labels.*.name, 'benchmark')))))
    runs-on: ubuntu-latest
    timeout-minutes: 10
    # One at a time, because the DAG treats the run that started last as the newest push.
    concurrency: benchmark-${{ github.event.pull_request.number || github.event.issue.number }}
    permissions:
      id-token: write
    steps:
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.BENCHMARK_IDENTITY_PROVIDER }}
          service_account: ${{ vars.BENCHMARK_SERVICE_ACCOUNT }}
      - uses: google-github-actions/setup-gcloud@v3
      - name: Trigger the comparison
        env:
          ENVIRONMENT: ${{ vars.COMPOSER_ENVIRONMENT }}
          LOCATION: ${{ vars.COMPOSER_LOCATION }}
          NUMBER: ${{ github.event.pull_request.number || github.event.issue.number }}
          HEAD: ${{ needs.approve.outputs.head || github.event.pull_request.head.sha }}
        run: |
          form=$(jq -cn --arg repository "$GITHUB_REPOSITORY" --argjson number "$NUMBER" \
            --arg head "$HEAD" '{repository: $repository, pull_request: $number, head: $head}')
          gcloud composer environments run "$ENVIRONMENT" --location "$LOCATION" \
            dags trigger -- pull-request --conf "$form"
