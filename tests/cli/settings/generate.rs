//! Files that are placed beside a module.

use serde_json::json;

use super::{VAULT, assert_not_kept, relays};
use crate::support::Engine;

#[test]
fn the_hcl_filter_keeps_every_value_as_it_is() {
    let awkward = json!({
        "${key}": ["${x}", "$${x}", "%{ if y }", "\"}\nresource \"terraform_data\" \"z\" {", "\\n", "é\t😀", "<<EOT"],
        "for": [null, true, -1.5, "007", {}, []],
    });
    for engine in [Engine::Tofu1_11, Engine::Terraform1_5] {
        let project = relays(
            "
            stacks:
              a:
                generate:
                  more.tf: |
                    output \"generated\" {
                      value = ${{ file('value.json') | fromjson | hcl }}
                    }
              b:
                inputs:
                  value: ${{ output('a.generated') }}
            ",
        )
        .engine(engine)
        .file("value.json", &awkward.to_string());
        project.orch("all up --yes").ok();
        assert_eq!(project.output("b", "value"), awkward);
        assert!(!project.exists("stacks/a/more.tf"));
    }
}

#[test]
fn a_template_file_has_loops_and_conditions_and_may_declare_variables() {
    let project = relays(
        "
        vars: {zones: [x, y]}
        generate:
          zones.tf: {template: templates/zones.tf.j2}
          data/name.txt: ${{ stack }}
        stacks:
          a: {inputs: {suffix: '!'}}
          b:
            generate: {zones.tf: !unset }
        ",
    )
    .file(
        "templates/zones.tf.j2",
        r#"
        variable "suffix" {}
        {% for zone in vars.zones %}
        output "zone_{{ loop.index }}" { value = "{{ zone }}${file("data/name.txt")}${var.suffix}" }
        {% endfor %}
        {% if env == 'prod' %}
        output "live" { value = true }
        {% endif %}
        "#,
    );
    project.orch("all up --yes").ok();
    assert_eq!(project.orch("all output").ok().stdout, "a.zone_1 = \"xa!\"\na.zone_2 = \"ya!\"\n");

    project.edit("stacks.yaml", "a: {inputs: {suffix: '!'}}", "a: {generate: !unset }");
    project.orch("up a --yes").ok();
    project.orch("output a").ok().says("has no outputs");
}

#[test]
fn an_output_in_a_generated_file_is_under_the_mock_guard() {
    let project = relays(
        "
        output_retries: 0
        stacks:
          a: {inputs: {value: real}}
          b:
            generate:
              more.tf: |
                resource \"terraform_data\" \"more\" { input = ${{ output('a.value', mock='mock') | hcl }} }
                output \"more\" { value = terraform_data.more.output }
        ",
    );
    let planned = project.orch("plan b --json").ok().stack("b");
    assert_eq!((&planned["provisional"], &planned["reads"]["a.value"]), (&json!(true), &json!("mock")));
    for command in ["up b --yes", "build b", "run b -- plan"] {
        project.orch(command).exits(3).says("a.value");
    }
    project.orch("all validate").ok();
    project.orch("all up --yes").ok();
    assert_eq!(project.output("b", "more"), "real");
}

#[test]
fn a_file_that_cannot_be_written_yet_defers_the_plan() {
    let project = relays(
        "
        stacks:
          a: {}
          b:
            generate:
              id.txt: id=${{ output('a.id') }}
        ",
    )
    .file("stacks/a/id.tf", "output \"id\" { value = terraform_data.this.id }")
    .file("stacks/b/id.tf", "output \"id\" { value = file(\"id.txt\") }");
    project.orch("all plan --json").ok().reports("b", "deferred");
    project.orch("all up --yes").ok();
    assert_eq!(project.output("b", "id"), format!("id={}", project.output("a", "id").as_str().unwrap()));
}

#[test]
fn a_secret_goes_through_a_sensitive_variable() {
    let project = relays(
        "
        stacks:
          vault:
            inputs:
              value: ${{ getenv('FIRST') }}
          b:
            generate:
              more.tf: |
                output \"both\" {
                  value     = [${{ output('vault.value') | hcl }}, ${{ {'k': secret(getenv('SECOND'))} | hcl }}]
                  sensitive = true
                }
        ",
    )
    .stack("vault", VAULT)
    .env("FIRST", "first-canary")
    .env("SECOND", "second-canary");
    project.orch("all up --yes -v").ok().never_says("canary");
    assert_eq!(project.output("b", "both"), json!(["first-canary", {"k": "second-canary"}]));
    project.orch("build b").ok();
    assert_not_kept(&project, "canary");

    project.edit("stacks.yaml", "${{ output('vault.value') | hcl }}", "\"${{ output('vault.value') }}\"");
    project.orch("plan b").exits(1).says("would write a secret").says("| hcl").never_says("canary");
    assert_not_kept(&project, "canary");
}
