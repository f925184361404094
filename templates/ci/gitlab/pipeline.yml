include:
  - local: /.gitlab/orch/jobs.yml

.orch-rules:
  review: &review
    if: $CI_PIPELINE_SOURCE == "merge_request_event"
  release: &release
    if: {{ is_release }}
  drift: &drift
    if: $CI_PIPELINE_SOURCE == "schedule"

orch-check:
  extends: .orch
  stage: test
  needs: []
  rules: [*review]
  script:
    - cd "$ORCH_DIR"
    - orch check
    - orch ci gitlab --check
{% for env in envs %}
{% if distribute %}
{% for event in ["review", "release", "drift"] %}

{{ event }}-{{ env.id }}:
  stage: {{ "deploy" if event == "release" else "test" }}
{% if event == "release" %}
  # A resource group covers one job. This one lasts as long as the whole pipeline that it starts.
  resource_group: orch-{{ env.id }}
  interruptible: false
{% if env.after %}
  # It reads from these envs.
  needs: [{% for other in env.after %}release-{{ other }}{{ "" if loop.last else ", " }}{% endfor %}]
{% endif %}
{% endif %}
  rules: [*{{ event }}]
  variables:
    ORCH_EVENT: {{ event }}
  trigger:
    include:
      - local: /.gitlab/orch/env-{{ env.id }}.yml
    strategy: depend
{% endfor %}
{% else %}

plan-{{ env.id }}:
  extends: .orch-plan
  stage: {{ "deploy" if env.after else "test" }}
{% if env.after %}
  # It reads from these envs, so a release plans it once they are applied.
  needs:
{% for other in env.after %}
    - {job: apply-{{ other }}, optional: true, artifacts: false}
{% endfor %}
{% else %}
  dependencies: []
{% endif %}
  rules: [*review, *release]
  variables:
    ORCH_ENV: {{ env.name }}
    ORCH_ROLE: $ORCH_{{ env.variable }}_PLAN_ROLE

apply-{{ env.id }}:
  extends: .orch-apply
  stage: deploy
  needs: [plan-{{ env.id }}]
  rules: [*release]
{% if not env.auto %}
  when: manual
  allow_failure: false
{% endif %}
  environment: {{ env.environment }}
  resource_group: orch-{{ env.id }}
  variables:
    ORCH_ENV: {{ env.name }}
    ORCH_ROLE: $ORCH_{{ env.variable }}_APPLY_ROLE

drift-{{ env.id }}:
  extends: .orch-drift
  stage: test
  rules: [*drift]
  variables:
    ORCH_ENV: {{ env.name }}
    ORCH_ROLE: $ORCH_{{ env.variable }}_PLAN_ROLE
{% endif %}
{% endfor %}
