name: orch

on:
  pull_request:
  push:
    branches: [{{ branch }}]
  schedule:
    - cron: {{ schedule }}
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: Check the project and this pipeline
    if: github.event_name == 'pull_request'
    runs-on: {{ runner }}
    defaults:
      run:
        working-directory: {{ dir }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/orch-setup
      - run: orch check
      - run: orch ci github --check
{% for env in envs %}

  env-{{ env.id }}:
    name: {{ env.name }}
{% if env.after %}
    # It reads from these envs.
    needs: [{% for other in env.after %}env-{{ other }}{{ "" if loop.last else ", " }}{% endfor %}]
{% endif %}
    # A fork's pull request gets neither secrets nor an identity. Only the branch is ever applied.
    if: >-
      (github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository)
      || github.ref == {{ branch_ref }}
    # One release of the env at a time, from its plan to its last apply. A newer run waits; it never cancels.
    concurrency:
      group: orch-{{ env.id }}-${{ github.event.pull_request.number || (github.event_name == 'schedule' && 'drift') || 'release' }}
      cancel-in-progress: false
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    uses: ./.github/workflows/orch-{{ env.id }}.yml
    secrets: inherit
{% endfor %}
