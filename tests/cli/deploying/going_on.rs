//! Retries, timeouts, `--resume`, and two runs in one checkout.

use super::fixtures::{FAILING, Gate, PLAIN, many, resources};
use crate::support::{HttpBackend, Project};

/// Its first apply fails with `message`.
fn flaky(message: &str) -> String {
    format!(
        "resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{\n command = \"if mkdir $HOME/tried; then echo {message}; exit 1; fi\"\n }}\n}}\n"
    )
}

#[test]
fn a_transient_error_is_retried_with_a_new_plan() {
    for (message, patterns) in [("read: connection reset by peer", "[]"), ("moon phase 3", "['moon phase \\d']")] {
        let project = many(1, &flaky(message)).yaml(&format!("retry: {{delay: 10ms, patterns: {patterns}}}"));
        let spy = project.spy();
        project.orch("all up --yes --json").ok().reports("s0", "applied").says("try 2 of 3");
        assert_eq!((spy.count("plan"), spy.count("apply")), (2, 2));
    }
}

#[test]
fn any_other_error_is_not_retried_and_retries_run_out() {
    let project = many(1, FAILING);
    let spy = project.spy();
    project.orch("all up --yes").exits(1);
    assert_eq!(spy.count("apply"), 1);

    let project = project.yaml("retry: {delay: 10ms, attempts: 2, patterns: [cheese]}");
    spy.forget();
    project.orch("all up --yes").exits(1).says("out of cheese");
    assert_eq!(spy.count("apply"), 2);
}

#[test]
fn a_retried_apply_stays_within_what_was_approved() {
    let finishing = many(1, &flaky("i/o timeout")).yaml("retry: {delay: 10ms}");
    finishing.orch("all plan --out review").ok();
    finishing.orch("all up --plan review").ok();

    // The failed attempt makes the next plan larger.
    let growing = "resource \"terraform_data\" \"extra\" { count = length(fileset(pathexpand(\"~\"), \"tried/*\")) }";
    let project = many(1, &flaky("i/o timeout | tee $HOME/tried/note"))
        .yaml("retry: {delay: 10ms}")
        .file("module/extra.tf", growing);
    project.orch("all plan --out review").ok();
    project.orch("all up --plan review").exits(3).says("create terraform_data.extra[0]");
}

#[test]
fn a_timeout_stops_the_engine_cleanly() {
    let http = HttpBackend::start();
    let project = many(1, Gate::MODULE).yaml(&http.yaml());
    project.orch("all plan").ok();
    let project = project.yaml("timeout: 5s");
    let run = project.orch("all up --yes --json").exits(1).says("was stopped after 5s");
    assert_eq!(run.json()["error"]["kind"], "timeout");
    assert!(http.lock_holder("dev/s0").is_none());
    assert!(Gate(&project).creations() == 0 || resources(&http.state("dev/s0").unwrap()).contains(&"first".into()));
}

#[test]
fn resume_skips_what_finished_and_has_not_changed_since() {
    let yaml = "stacks: {kept: {}, edited: {}, drifted: {}, last: {after: [kept]}}";
    let project =
        Project::new(yaml).stack("kept", PLAIN).stack("edited", PLAIN).stack("drifted", PLAIN).stack("last", FAILING);
    project.orch("all up --yes").exits(1);
    project.write("stacks/last/main.tf", PLAIN);
    project.write("stacks/edited/more.tf", "output \"more\" { value = 1 }");
    project.orch("run drifted -- taint terraform_data.it").ok();

    let spy = project.spy();
    let run =
        project.orch("all up --yes --resume --json").ok().reports("edited", "applied").reports("drifted", "applied");
    assert_eq!(run.reports("last", "applied").stack("kept")["reason"], "finished in an earlier run");
    assert!(spy.calls().iter().all(|call| !call.is_in("kept")));
}

#[test]
fn two_runs_in_one_checkout_take_turns_in_a_work_directory() {
    let project = many(1, Gate::MODULE);
    let mut first = project.spawn("all up --yes");
    Gate(&project).await_arrival();
    let mut second = project.spawn("all up --yes --json");
    second.expect("waiting for another orch run");
    project.orch("clean").exits(3).says("another run is working");

    Gate(&project).open();
    first.wait().ok();
    second.wait().ok().reports("s0", "unchanged");
}
