include:
  - local: /.gitlab/orch/setup.yml
  # gitlab-ci-local empties the checkout before an `after_script`, artifacts and all.
  - local: /.gitlab/orch/cancel.yml
    rules:
      - if: $GITLAB_CI != "false"

.orch:
  extends: .orch-setup
  variables:
    ORCH_DIR: {{ dir }}
    ORCH_CACHE_POLICY: pull
  script:
    - cd "$ORCH_DIR"
    # orch refuses an empty key, so a plan is never uploaded in the clear.
    - export ORCH_PLAN_KEY="${ORCH_PLAN_KEY:-}"
    - base=${CI_MERGE_REQUEST_DIFF_BASE_SHA:-} part=${CI_NODE_INDEX:-1}/${CI_NODE_TOTAL:-1}

.orch-plan:
  extends: .orch
  variables:
    # A merge request is compared with its merge base.
    GIT_DEPTH: "0"
{% if not distribute %}
    ORCH_CACHE_POLICY: pull-push
{% endif %}
  script:
    - !reference [.orch, script]
    - code=0
    - >-
      orch all plan ${base:+"--changed=$base"} --locked --lock-timeout 10m --keep-going
      --out .orch/plan{{ " --merge" if distribute }} --report .orch/reports/plan.xml --report .orch/reports/plan.json || code=$?
    - if [ -n "$base" ]; then orch ci comment .orch/plan/plan.md; fi
    - |
      # Resource groups have no order, so a release that comes late could undo a newer one.
      if [ -z "$base" ]; then
        tip=$(git ls-remote origin "refs/heads/$CI_COMMIT_BRANCH" | cut -f 1) || tip=
        if [ -z "$tip" ]; then
          echo "warning: cannot tell whether the branch has moved on"
        elif [ "$tip" != "$CI_COMMIT_SHA" ]; then
          echo "The branch has moved on to $tip, whose pipeline releases this commit too."
          exit 3
        fi
      fi
    - exit "$code"
  artifacts:
    when: always
    expire_in: 30 days
    paths: ["{{ prefix }}.orch/plan/"]
    reports:
      junit: "{{ prefix }}.orch/reports/plan.xml"
      terraform: "{{ prefix }}.orch/reports/plan.json"
{% if distribute %}

.orch-plan-part:
  extends: .orch
  variables:
    GIT_DEPTH: "0"
    ORCH_CACHE_POLICY: pull-push
  script:
    - !reference [.orch, script]
    - >-
      orch all plan ${base:+"--changed=$base"} --locked --lock-timeout 10m --keep-going
      --out .orch/plan --part "$ORCH_WAVES:$part"
  artifacts:
    when: always
    expire_in: 7 days
    paths: ["{{ prefix }}.orch/plan/parts/${ORCH_WAVES}.*"]

.orch-verify:
  extends: .orch
  script:
    - !reference [.orch, script]
    - orch all up --plan .orch/plan --locked --lock-timeout 10m --verify --part "$part"
  artifacts:
    expire_in: 30 days
    paths: ["{{ prefix }}.orch/plan/progress/"]
{% endif %}

.orch-apply:
  extends: .orch
  # A newer pipeline must not cancel it, and a timeout must leave time to save state.
  interruptible: false
  timeout: 3h
  variables:
    RUNNER_SCRIPT_TIMEOUT: 160m
    RUNNER_AFTER_SCRIPT_TIMEOUT: 15m
  script:
    - !reference [.orch, script]
    - code=0
    - >-
      orch ci shield -- all up --plan .orch/plan --locked --lock-timeout 10m --report .orch/reports/up.xml
      {{ '--part "$ORCH_WAVES:$part"' if distribute else "--remote-state" }} || code=$?
    - orch ci finish --rescue .orch/rescued
    - exit "$code"
  artifacts:
    when: always
    expire_in: 90 days
    paths:
      - "{{ prefix }}.orch/rescued/*"
{% if distribute %}
      - "{{ prefix }}.orch/plan/progress/${ORCH_WAVES}.*"
{% else %}
      - "{{ prefix }}.orch/plan/next/*"
{% endif %}
    reports:
      junit: "{{ prefix }}.orch/reports/up.xml"

.orch-drift:
  extends: .orch
  dependencies: []
  script:
    - !reference [.orch, script]
    - orch all drift --lock-timeout 10m --report .orch/reports/drift.xml{{ ' --part "$part"' if distribute }}
  artifacts:
    when: always
    reports:
      junit: "{{ prefix }}.orch/reports/drift.xml"
