//! `down`.

use super::fixtures::{deployed, pair, pair_on_http};
use crate::support::Fault;

#[test]
fn down_refuses_while_a_dependent_has_resources() {
    let project = deployed(pair());
    for command in ["down kms --yes", "run kms -- destroy -auto-approve", "all down --yes --exclude db"] {
        project.orch(command).exits(3).says("`db` still has resources").says("orch all down kms");
    }
    project.orch("down db --yes").ok();
    project.orch("down kms --yes --json").ok().reports("kms", "destroyed");
}

#[test]
fn a_dependent_that_cannot_be_read_is_not_taken_for_empty() {
    let (project, http) = pair_on_http();
    let project = deployed(project);
    http.fault("GET dev/db", Fault::status(404).times(3));
    project.fresh_clone().orch("down kms --yes").exits(3).says("`db` still has resources");
    http.fault("GET dev/db", Fault::status(403));
    project.orch("down kms --yes").exits(1).says("cannot tell whether the dependent `db` has resources");
}

#[test]
fn every_way_to_ask_for_a_destroy_goes_in_reverse_or_is_rejected() {
    let project = pair();
    for command in ["all down kms --yes", "all run -- destroy -auto-approve", "all run -- apply -destroy -auto-approve"]
    {
        project.orch("all up --yes").ok();
        let spy = project.spy();
        project.orch(command).ok();
        let applies = spy.calls_to("apply");
        assert!(applies.len() == 2 && applies[0].is_in("db") && applies[0].ended_before(&applies[1]), "{command}");
    }
    for command in ["all up --yes -- -destroy", "all plan -- --destroy", "up kms --yes -- -destroy=true"] {
        project.orch(command).exits(1).says("orch down");
    }
}

#[test]
fn down_skips_empty_stacks_and_needs_no_inputs_for_them() {
    let project = pair();
    let spy = project.spy();
    project.orch("all down --yes --json").ok().reports("db", "unchanged").reports("kms", "unchanged");
    assert_eq!(spy.count("plan"), 0);
}

#[test]
fn down_takes_no_mock_and_input_supplies_what_is_gone() {
    let project = deployed(pair().yaml("output_retries: 0"));
    project.remove(".orch-state/dev/kms.tfstate");
    project.orch("down db --yes --accept-state kms").exits(3).says("--input");
    project.orch("down db --yes --input key=gone --json").ok().reports("db", "destroyed");
}

#[test]
fn down_at_a_terminal_shows_the_plan_and_asks() {
    let project = deployed(pair());
    project.terminal("all down").expect("will be destroyed").expect("Type yes").send("no\n").wait().exits(1);
    project.orch("all plan --detailed-exitcode").ok();
    project.terminal("all down").expect("Type yes").send("yes\n").wait().ok().says("2 destroyed");
}
