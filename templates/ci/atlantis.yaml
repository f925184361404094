version: 3
abort_on_execution_order_fail: true

projects:
{% for project in projects %}
  - name: {{ project.name }}
    dir: {{ dir }}
    workflow: orch
    execution_order_group: {{ project.wave }}
{% if project.needs %}
    depends_on: [{{ project.needs | join(", ") }}]
{% endif %}
    autoplan:
      when_modified:
{% for pattern in project.patterns %}
        - {{ pattern }}
{% endfor %}
{% endfor %}

# orch finds the stack by PROJECT_NAME, so no name ever enters a script.
workflows:
  orch:
    plan:
      steps:
        - run: orch ci project plan
    apply:
      steps:
        - run: orch ci project apply
