include:
  - local: /.gitlab/orch/setup.yml

.orch:
  extends: .orch-setup
  variables:
    ORCH_DIR: {{ dir }}

.orch-plan:
  extends: .orch
  variables:
    # A merge request is compared with its merge base.
    GIT_DEPTH: "0"
  script:
    - cd "$ORCH_DIR"
    - 'export ORCH_PLAN_KEY="${ORCH_PLAN_KEY:-}"'
    - |
      base=${CI_MERGE_REQUEST_DIFF_BASE_SHA:-}
      set -- ${base:+"--changed=$base"} --locked --lock-timeout 10m --out .orch/plan
      if [ -n "${ORCH_WAVES:-}" ]; then
        orch all plan "$@" --part "$ORCH_WAVES:${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}"
      else
        code=0
        orch all plan "$@"{{ " --merge" if distribute }} --report .orch/reports/plan.xml --report .orch/reports/plan.json || code=$?
        if [ -n "$base" ]; then orch ci comment .orch/plan/plan.md; fi
        exit "$code"
      fi
  artifacts:
    when: always
    expire_in: 30 days
    paths: ["{{ prefix }}.orch/plan/"]
    reports:
      junit: "{{ prefix }}.orch/reports/plan.xml"
      terraform: "{{ prefix }}.orch/reports/plan.json"

.orch-apply:
  extends: .orch
  # A newer pipeline must not cancel it, and a timeout must leave time to save state.
  interruptible: false
  timeout: 3h
  variables:
    RUNNER_SCRIPT_TIMEOUT: 160m
    RUNNER_AFTER_SCRIPT_TIMEOUT: 15m
  script:
    - cd "$ORCH_DIR"
    - 'export ORCH_PLAN_KEY="${ORCH_PLAN_KEY:-}"'
    - >-
      orch ci shield -- all up --plan .orch/plan --locked --lock-timeout 10m --report .orch/reports/up.xml
      {{ '--part "$ORCH_WAVES:${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}"' if distribute else "--remote-state" }}
  # It runs in a new shell, after a cancellation too.
  after_script:
    - !reference [.orch-setup, before_script]
    - cd "$ORCH_DIR"
    - |
      # A cancelled job may upload nothing, so its log gets a copy of the encrypted files.
      if ! orch ci finish --rescue .orch/rescued && [ "${CI_JOB_STATUS:-}" = canceled ]; then
        find .orch/rescued -type f -print -exec base64 {} \;
      fi
  artifacts:
    when: always
    expire_in: 90 days
    paths:
      - "{{ prefix }}.orch/rescued/"
{% if distribute %}
      - "{{ prefix }}.orch/plan/progress/$ORCH_WAVES.*"
{% else %}
      - "{{ prefix }}.orch/plan/next/"
{% endif %}
    reports:
      junit: "{{ prefix }}.orch/reports/up.xml"

.orch-drift:
  extends: .orch
  dependencies: []
  script:
    - cd "$ORCH_DIR"
    - orch all drift --lock-timeout 10m --report .orch/reports/drift.xml{{ ' --part "${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}"' if distribute }}
  artifacts:
    when: always
    reports:
      junit: "{{ prefix }}.orch/reports/drift.xml"
