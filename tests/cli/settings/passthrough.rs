//! `run`, and arguments after `--`.

use serde_json::json;

use super::{VAULT, assert_not_kept, relays};
use crate::support::{Engine, Project};

const CHAIN: &str = "
output_retries: 0
stacks:
  a: {inputs: {value: real}}
  b:
    inputs:
      value: ${{ output('a.value', mock='mock') }}
";

fn deployed(project: Project) -> Project {
    project.orch("all up --yes").ok();
    project
}

#[test]
fn state_can_be_listed_moved_removed_and_imported() {
    for engine in [Engine::Tofu1_11, Engine::Terraform1_5] {
        let project = deployed(relays(CHAIN).engine(engine));
        project.edit("stacks/b/main.tf", "\"this\"", "\"that\"");
        project.orch("run b -- state mv terraform_data.this terraform_data.that").ok();
        assert_eq!(project.orch("run b -- state list").ok().stdout, "terraform_data.that\n");
        project.orch("plan b --detailed-exitcode").ok();

        project.orch("run b -- state rm terraform_data.that").ok();
        project.orch("run b -- import terraform_data.that chosen-id").ok();
        project.orch("run b -- state show terraform_data.that").ok().says("chosen-id");
        project.orch("run b -- plan -detailed-exitcode").exits(2).says("\"real\"");
        project.orch("run b -- state show terraform_data.nothing").exits(1);
        assert!(project.files_containing(".orch", "\"instances\"").is_empty());
    }
}

#[test]
fn console_has_the_terminal_and_the_inputs() {
    let project = deployed(relays(CHAIN));
    let mut console = project.terminal("run b -- console");
    console.expect("> ").send("upper(var.value)\r").expect("\"REAL\"").send("exit\r").wait().ok();
    let piped = format!("echo var.value | {} run b -- console", env!("CARGO_BIN_EXE_orch"));
    assert_eq!(project.program("sh", ["-c", &piped]).run().ok().stdout, "\"real\"\n");
}

#[test]
fn paths_are_taken_from_the_users_directory() {
    let project = deployed(relays(CHAIN).file("here/more.tfvars", "other = \"from-here\""));
    let run = |line: &str| project.command(line).dir(project.path("here")).run();
    run("run a -- plan -var-file more.tfvars -out=saved").ok();
    run("run a -- show saved").ok().says("from-here");
    project.write("here/copy.json", &run("run a -- state pull").ok().stdout);
    run("run a -- state rm terraform_data.this").ok();
    run("run a -- state push -force copy.json").ok();
    run("plan a --detailed-exitcode").ok();
    run("run a -- apply saved").exits(3).says("orch all up --plan");
}

#[test]
fn a_mock_is_refused_wherever_inputs_are_needed() {
    let project = relays(CHAIN).file("stacks/b/a.tftest.hcl", "run \"x\" {}");
    for words in ["plan", "apply -auto-approve", "console", "import terraform_data.this x", "refresh", "test"] {
        project.orch(&format!("run b -- {words}")).exits(3).says("a.value");
    }
    project.orch("all test b").exits(3).says("a.value");
    project.orch("build b").exits(3).says("a.value");
    project.orch("run b -- validate").ok();
}

#[test]
fn every_way_to_destroy_goes_through_the_guards_and_in_reverse() {
    let project = deployed(relays(CHAIN));
    let spy = project.spy();
    for words in ["destroy -auto-approve", "apply -destroy -auto-approve", "apply --auto-approve --destroy=true"] {
        project.orch(&format!("run a -- {words}")).exits(3).says("`b`");
    }
    project.orch("run b -- destroy").exits(1).says("--yes");
    project.orch("up a --yes -- -destroy").exits(1).says("orch down");
    for words in ["init -migrate-state", "workspace new x", "fmt"] {
        project.orch(&format!("run a -- {words}")).exits(3);
    }
    project.orch("run a -- -chdir=x destroy").exits(1);
    project.orch("run a -- aply").exits(1).says("did you mean `apply`?");
    assert!(spy.count("apply") == 0 && spy.count("destroy") == 0);

    project.orch("all run -- apply -destroy -auto-approve").ok();
    let applies = spy.calls_to("apply");
    assert!(applies[0].is_in("b") && applies[0].ended_before(&applies[1]) && applies[1].is_in("a"));
}

#[test]
fn protection_holds_against_passed_through_commands() {
    let project = deployed(relays("stacks: {a: {protect: [terraform_data.this]}}\n"));
    let state = project.read(".orch-state/dev/a.tfstate");
    project.write("copy.json", &state);
    let attempts = [
        "destroy -auto-approve",
        "apply -auto-approve -replace terraform_data.this",
        "taint terraform_data.this",
        "taint -- terraform_data.this",
        "state rm terraform_data.this",
        "state mv terraform_data.this terraform_data.elsewhere",
        "state mv -lock-timeout 1s terraform_data.this terraform_data.elsewhere",
        "state push -force copy.json",
    ];
    for words in attempts {
        project.orch(&format!("run a -- {words}")).exits(3).says("--unprotect");
    }
    assert_eq!(project.read(".orch-state/dev/a.tfstate"), state);
    project.orch("run a --unprotect a -- taint terraform_data.this").ok();
}

#[test]
fn target_and_replace_go_after_two_dashes() {
    let project = relays(CHAIN).file("stacks/a/more.tf", "resource \"terraform_data\" \"more\" {}");
    let changes = |line: &str| project.orch(line).ok().stack("a")["changes"].clone();
    let one = |action: &str| json!([{"address": "terraform_data.more", "action": action}]);
    let bare = |mut changes: serde_json::Value| {
        for change in changes.as_array_mut().unwrap() {
            change.as_object_mut().unwrap().retain(|key, _| key == "address" || key == "action");
        }
        changes
    };
    assert_eq!(bare(changes("plan a --json -- -target terraform_data.more")), one("create"));
    assert_eq!(bare(changes("up a --yes --json -- -target=terraform_data.more")), one("create"));
    assert_eq!(project.orch("run a -- state list").ok().stdout, "terraform_data.more\n");
    project.orch("up a --yes").ok();
    project.orch("up a --yes --no-destroy -- -replace=terraform_data.more").exits(3);
    assert_eq!(bare(changes("up a --yes --json -- -replace=terraform_data.more")), one("replace"));
}

#[test]
fn all_run_labels_each_stacks_output_and_fails_if_one_does() {
    let project = deployed(relays(CHAIN).file("stacks/b/more.tf", "resource \"terraform_data\" \"more\" {}"));
    let run = project.orch("all run --json -- state list").ok();
    assert_eq!(run.stack("b")["printed"], "terraform_data.more\nterraform_data.this\n");
    project.orch("all run -- state list").ok().says("terraform_data.more");
    project.orch("all run --json -- state show terraform_data.more").exits(1).reports("a", "failed");
}

#[test]
fn what_run_prints_is_masked() {
    let project = relays(
        "
        stacks:
          vault: {inputs: {value: run-canary}}
          a:
            inputs:
              value: ${{ output('vault.value') }}
        ",
    )
    .stack("vault", VAULT);
    project.orch("up vault --yes").ok();
    project.orch("run a -- plan").ok().says("(sensitive)").never_says("canary");
    project.orch("all run vault -- output -json").ok().never_says("canary");
    assert_not_kept(&project, "canary");
}
