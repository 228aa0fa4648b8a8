# Copy this to .github/workflows/ in the repository that is measured. docs/comparing.md says which
# variables it needs. It only triggers the DAG, which writes the comment and the status itself.
name: Benchmark

# This event runs the base branch's copy of this file, with the repository's identity. So no step
# may check out or run anything from the pull request.
on:
  pull_request_target:
    types: [labeled, synchronize]

permissions: {}

jobs:
  trigger:
    # Adding the label approves one commit. A fork's later pushes each need it added again.
    if: >-
      (github.event.action == 'labeled' && github.event.label.name == 'benchmark') ||
      (github.event.action == 'synchronize' &&
       contains(github.event.pull_request.labels.*.name, 'benchmark') &&
       github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 10
    # In order, since the DAG takes the run that started last for the newest push.
    concurrency: benchmark-${{ github.event.pull_request.number }}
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
          NUMBER: ${{ github.event.pull_request.number }}
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: |
          form=$(jq -cn --arg repository "$GITHUB_REPOSITORY" --argjson number "$NUMBER" \
            --arg head "$HEAD" '{repository: $repository, pull_request: $number, head: $head}')
          gcloud composer environments run "$ENVIRONMENT" --location "$LOCATION" \
            dags trigger -- pull-request --conf "$form"
