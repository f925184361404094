//! What a plan says of stacks whose upstreams are about to change. `oracle` covers the shapes of values.

use super::fixtures::{DATABASE, KEY, changes, deployed, pair, rotate_key};
use crate::support::{Engine, Project};

#[test]
fn a_replacement_ripples_three_stacks_down_and_says_why() {
    let link = |name: &str, upstream: &str| {
        format!("  {name}:\n    source: stacks/db\n    inputs:\n      key: ${{{{ output('{upstream}.id') }}}}\n")
    };
    let project = pair();
    project.edit("stacks.yaml", "stacks:\n", &format!("stacks:\n{}{}", link("cache", "db"), link("app", "cache")));
    let project = deployed(project);
    rotate_key(&project);

    let run = project.orch("all plan --json --detailed-exitcode").exits(2).says("replaced because kms.id changes");
    for (stack, cause) in [("db", "kms.id"), ("cache", "db.id"), ("app", "cache.id")] {
        assert_eq!(changes(&run, stack), ["replace terraform_data.db"]);
        assert_eq!(
            (&run.stack(stack)["reads"][cause], &run.stack(stack)["provisional"]),
            (&"unknown".into(), &true.into())
        );
        assert_eq!(run.stack(stack)["causes"]["terraform_data.db"][0], cause);
    }
    assert_eq!(run.stack("kms")["provisional"], false);
}

#[test]
fn a_known_value_that_changes_makes_an_exact_plan() {
    let project =
        pair().stack("kms", "variable \"generation\" {}\noutput \"id\" { value = \"key-${var.generation}\" }");
    let project = deployed(project);
    rotate_key(&project);
    let run = project.orch("all plan --json").ok().says("\"key-1\" -> \"key-2\"");
    assert_eq!(
        (&run.stack("db")["reads"]["kms.id"], &run.stack("db")["provisional"]),
        (&"planned".into(), &false.into())
    );
    project.orch("plan db --json").ok().reports("db", "unchanged");
}

/// `db` takes `expression` as `key`, with no mock.
fn reading(expression: &str, module: &str) -> Project {
    let yaml = format!("stacks:\n  kms:\n    inputs: {{generation: 1}}\n  db:\n    inputs:\n      key: {expression}");
    Project::new(&yaml).stack("kms", KEY).stack("db", module)
}

const KEY_ID: &str = "${{ output('kms.id') }}";

#[test]
fn a_data_source_that_takes_an_unknown_is_put_off() {
    let module = r#"
        variable "key" { type = string }
        data "local_file" "named" { filename = "/no/such/${var.key}" }
        resource "terraform_data" "user" { input = data.local_file.named.content }
    "#;
    for engine in Engine::ALL {
        let run = reading(KEY_ID, module).engine(engine).orch("all plan --json").ok().says("will be read during apply");
        assert_eq!(changes(&run, "db"), ["create terraform_data.user"]);
    }
}

#[test]
fn an_unknown_inside_an_expression_leaves_the_rest_known() {
    let module = r#"
        variable "key" { type = object({ url = string, names = list(string) }) }
        resource "terraform_data" "each" {
          count = length(var.key.names)
          input = var.key.url
        }
    "#;
    let expression =
        "\n        url: https://${{ output('kms.id') | upper }}/x\n        names: ${{ ['a', output('kms.id')] }}";
    let run = reading(expression, module).orch("all plan --json").ok();
    assert_eq!(changes(&run, "db"), ["create terraform_data.each[0]", "create terraform_data.each[1]"]);
}

#[test]
fn a_variable_stays_sensitive_while_part_of_it_is_unknown() {
    let module =
        "variable \"key\" {\n type = map(string)\n sensitive = true\n}\noutput \"leak\" { value = var.key.known }";
    let project = reading("\n        known: text\n        id: ${{ output('kms.id') }}", module);
    project.orch("all plan").exits(1).says("sensitive").never_says("orch_unknown_inputs");
}

#[test]
fn a_check_for_null_is_planned_where_one_module_could_plan_it() {
    let module =
        "variable \"key\" { type = string }\nresource \"terraform_data\" \"it\" { count = var.key != null ? 1 : 0 }";
    for engine in Engine::ALL {
        let status = if engine == Engine::Terraform1_5 { "deferred" } else { "planned" };
        reading(KEY_ID, module).engine(engine).orch("all plan --json").ok().reports("db", status);
    }
}

const FOR_EACH: &str =
    "variable \"key\" { type = string }\nresource \"terraform_data\" \"each\" { for_each = toset([var.key]) }\n";

#[test]
fn what_the_engine_cannot_plan_is_deferred_and_applies_all_the_same() {
    for engine in Engine::ALL {
        let project = reading(KEY_ID, FOR_EACH).engine(engine);
        let run = project.orch("all plan --json --detailed-exitcode").exits(2).reports("db", "deferred");
        assert_eq!(run.stack("db")["reason"], "`for_each` at main.tf:2 needs kms.id");
        project.orch("all up --yes --json").ok().reports("db", "applied");
    }
}

#[test]
fn deferring_never_hides_a_real_error() {
    let errors = [
        "resource \"terraform_data\" \"bad\" { input = var.misspelt }",
        "resource \"terraform_data\" \"own\" { count = length(uuid()) }",
    ];
    for (error, says) in errors.into_iter().zip(["misspelt", "count"]) {
        let project = reading(KEY_ID, FOR_EACH).file("stacks/db/error.tf", error);
        project.orch("all plan --json").exits(1).reports("db", "failed").says(says).says("error.tf line 1");
    }
}

#[test]
fn pending_deletes_stay_visible_in_a_provisional_plan() {
    let project =
        deployed(reading(KEY_ID, DATABASE).file("stacks/db/old.tf", "resource \"terraform_data\" \"old\" {}"));
    rotate_key(&project);
    project.remove("stacks/db/old.tf");
    assert_eq!(
        changes(&project.orch("all plan --json").ok(), "db"),
        ["delete terraform_data.old", "replace terraform_data.db"]
    );
}

#[test]
fn unknowns_reach_json_and_tofu_files() {
    let json = r#"{"variable": {"key": {"type": "string"}}, "resource": {"terraform_data": {"json": {"triggers_replace": "${var.key}"}}}}"#;
    let project = reading(KEY_ID, "").file("stacks/db/main.tf.json", json).file(
        "stacks/db/more.tofu",
        "# var.key, in a comment\r\nresource \"terraform_data\" \"tofu\" { triggers_replace = \"é${var.key}\" }\r\n",
    );
    let project = deployed(project);
    rotate_key(&project);
    let replaced = ["json", "tofu"].map(|name| format!("replace terraform_data.{name}"));
    assert_eq!(changes(&project.orch("all plan --json").ok(), "db"), replaced);
}

#[test]
fn a_provisional_plan_sees_unknowns_in_template_loops_and_the_real_directory() {
    let module = r#"
        variable "key" { type = string }
        resource "terraform_data" "list" { triggers_replace = "%{ for key in compact([var.key]) }${key}%{ endfor }" }
        resource "terraform_data" "here" { triggers_replace = [path.cwd, abspath(path.module)] }
    "#;
    let project = deployed(reading(KEY_ID, module));
    rotate_key(&project);
    // As a run leaves it that is killed during such a plan.
    std::fs::rename(project.path(".orch/work/dev/db/tree"), project.path(".orch/work/dev/db/parked")).unwrap();
    project.write(".orch/work/dev/db/tree/stacks/db/main.tf", "rewritten");

    let run = project.orch("all plan --json --out review").ok().says("-> (known after apply) # forces replacement");
    assert_eq!(changes(&run, "db"), ["replace terraform_data.list"]);
    project.orch("all up --plan review --json").ok().reports("db", "applied");
}
