//! Stuck state locks.

use serde_json::json;

use super::fixtures::{Gate, PLAIN, deployed, many};
use crate::support::{Engine, Fault, HttpBackend, Moto, Project, wait_until};

const ID: &str = "5f0c1f6e-1111-2222-3333-444455556666";
const WHO: &str = "runner@crashed-job";

fn locked_on_http(engine: Engine) -> (Project, HttpBackend) {
    let http = HttpBackend::start();
    let project = deployed(many(1, PLAIN).engine(engine).yaml(&http.yaml()));
    http.plant_lock("dev/s0", ID, WHO);
    (project, http)
}

/// The run fails with the remedy, which then works in a fresh clone whose module no longer even parses.
fn unlock_as_told(project: &Project, names_holder: bool) {
    let run = project.orch("all up --yes --lock-timeout 0s").exits(1).says(ID).says("orch unlock s0 -e dev");
    if names_holder {
        run.says(WHO).says("since 2026-01-02 03:04:05");
    }
    let clone = project.fresh_clone().file("module/broken.tf", "resource {");
    clone.orch("unlock s0").exits(1).says(&format!("--yes --id {ID}"));
    clone.orch("unlock s0 --yes --id another").exits(3).says("not the one that you mean");
    clone.orch(&format!("unlock s0 --yes --id {ID}")).ok().says("Unlocked");
    project.orch("all plan --lock-timeout 0s").ok();
}

#[test]
fn a_stuck_http_lock_is_shown_and_released_on_request() {
    for engine in Engine::ALL {
        let (project, _http) = locked_on_http(engine);
        unlock_as_told(&project, engine != Engine::Terraform1_5);
    }
}

fn lock_info(path: &str) -> String {
    json!({"ID": ID, "Who": WHO, "Operation": "OperationTypeApply", "Created": "2026-01-02T03:04:05Z", "Path": path})
        .to_string()
}

#[test]
fn stuck_s3_and_dynamodb_locks_are_shown_and_released_on_request() {
    let moto = Moto::start();
    moto.create_lock_table("locks");
    let kinds = [
        (Engine::Tofu1_11, true),
        (Engine::Terraform1_15, true),
        (Engine::Tofu1_9, false),
        (Engine::Terraform1_5, false),
    ];
    for (number, (engine, is_lock_file)) in kinds.into_iter().enumerate() {
        let bucket = format!("state-{number}");
        moto.create_bucket(&bucket);
        let locking = if is_lock_file { "    use_lockfile: true\n" } else { "    dynamodb_table: locks\n" };
        let project =
            deployed(many(1, PLAIN).engine(engine).envs(moto.env()).yaml(&(moto.yaml(engine, &bucket) + locking)));
        let path = format!("{bucket}/dev/s0.tfstate");
        if is_lock_file {
            moto.write(&bucket, "dev/s0.tfstate.tflock", &lock_info(&path));
        } else {
            moto.dynamodb(
                "PutItem",
                &json!({"TableName": "locks", "Item": {"LockID": {"S": path}, "Info": {"S": lock_info(&path)}}}),
            );
        }
        unlock_as_told(&project, true);
    }
}

#[test]
fn unlock_outlasts_a_passing_fault_at_any_of_its_requests() {
    let http = HttpBackend::start();
    let project =
        deployed(many(1, PLAIN).yaml(&http.yaml()).yaml("retry: {delay: 10ms, patterns: ['giving up after']}\n"));
    for (request, skip) in [("GET", 0), ("LOCK", 0), ("LOCK", 1), ("UNLOCK", 0), ("LOCK", 2)] {
        http.plant_lock("dev/s0", ID, WHO);
        http.fault(&format!("{request} dev/s0"), Fault::status(503).after(skip).times(1));
        project.fresh_clone().orch("unlock s0 --yes").ok().says("try 2 of 3").says("Unlocked");
        assert_eq!(http.lock_holder("dev/s0"), None);
    }

    http.plant_lock("dev/s0", ID, WHO);
    http.fault("LOCK dev/s0", Fault::status(503).after(1));
    let served = http.faults_served();
    project.orch("unlock s0 --yes").exits(1);
    assert_eq!((http.faults_served() - served, http.lock_holder("dev/s0").is_some()), (3, true));

    http.fault("GET dev/s0", Fault::status(503));
    project.fresh_clone().orch("unlock s0 --yes").exits(1).says("try 3 of 3").says("cannot read the state of `s0`");
}

#[test]
fn a_lock_that_is_given_up_in_time_is_waited_for() {
    let (project, http) = locked_on_http(Engine::default());
    let tries = http.count("LOCK dev/s0");
    let mut running = project.spawn("all plan --lock-timeout 2m");
    wait_until("the engine has met the lock", || http.count("LOCK dev/s0") > tries);
    http.release_lock("dev/s0");
    running.wait().ok();
}

#[test]
fn unlock_refuses_if_the_holder_changes_while_it_asks() {
    let (project, http) = locked_on_http(Engine::Terraform1_15);
    let mut asking = project.terminal("unlock s0");
    asking.expect(WHO).expect("Type yes");
    http.plant_lock("dev/s0", "newer", "someone@elsewhere");
    asking.send("yes\n").wait().exits(3).says("someone@elsewhere");
    assert_eq!(http.lock_holder("dev/s0").unwrap()["ID"], "newer");
}

#[test]
fn unlock_refuses_the_lock_of_a_live_engine_on_this_machine() {
    let http = HttpBackend::start();
    for backend in [http.yaml(), String::new()] {
        let project = many(1, Gate::MODULE).yaml(&backend);
        let mut running = project.spawn("all up --yes");
        Gate(&project).await_arrival();
        project.orch("unlock s0 --yes").exits(3).says("on this machine is still working");
        Gate(&project).open();
        running.wait().ok();
    }
}

#[test]
fn a_wrong_unlock_address_is_named_and_can_be_mended() {
    let http = HttpBackend::start();
    let project = many(1, PLAIN).yaml(&http.yaml());
    http.fault("UNLOCK *", Fault::status(404));
    project.orch("all up --yes --lock-timeout 0s").exits(1).says("unlock_address").says("orch unlock s0");
    project.orch("unlock s0 --yes").exits(1).says("unlock_address");

    http.clear_faults();
    project.orch("unlock s0 --yes").ok();
    project.orch("all up --yes").ok();
}

#[test]
fn a_lock_at_the_old_address_of_a_half_moved_state_can_be_released() {
    let (project, http) = locked_on_http(Engine::default());
    project.edit("stacks.yaml", "${{ env }}/", "new/${{ env }}/");
    project.orch("mv s0").exits(1).says("orch unlock s0");
    project.orch("unlock s0 --yes").ok();
    assert!(http.lock_holder("dev/s0").is_none());
    project.orch("mv s0").ok();
}
