//! Kills orch, interrupts it and faults the backend at random moments of `all up`, then runs it again.
//!
//! `ORCH_TEST_ROUNDS=200` runs that many rounds.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use super::fixtures::rounds;
use crate::support::{Engine, Fault, HttpBackend, Project, Signal, wait_until};

const STACKS: [&str; 3] = ["a", "b", "c"];
const YAML: &str = r"
    output_retries: 2
    inputs:
      name: ${{ stack }}
    stacks:
      a: {source: module}
      b:
        source: module
        inputs:
          key: ${{ output('a.id', mock='mock-key') }}
      c:
        source: module
        inputs:
          key: ${{ output('b.id', mock='mock-key') }}
";
/// Each creation goes into a ledger, as a cloud would keep it whatever becomes of the state.
const MODULE: &str = r#"
    variable "name" {}
    variable "key" { default = "root" }
    resource "terraform_data" "first" {
      triggers_replace = var.key
      provisioner "local-exec" { command = "echo ${var.name} first ${self.id} ${var.key} >>$HOME/ledger" }
    }
    resource "terraform_data" "second" {
      triggers_replace = terraform_data.first.id
      provisioner "local-exec" { command = "echo ${var.name} second ${self.id} ${var.key} >>$HOME/ledger; sleep 0.1" }
    }
    output "id" { value = terraform_data.second.id }
    output "key" { value = var.key }
"#;
/// About as many as an undisturbed run makes. They are the clock, so that load does not move the moments.
const REQUESTS: usize = 40;

fn random_fault(rng: &mut Rng) -> (String, Fault) {
    let (method, fault) = match rng.u8(0..7) {
        0 => ("GET", Fault::status(404)),
        1 => ("GET", Fault::status(500)),
        2 => ("GET", Fault::stale()),
        3 => ("LOCK", Fault::status(500)),
        4 => ("UNLOCK", Fault::status(500)),
        _ => ("POST", Fault::status(500)),
    };
    (format!("{method} *"), fault.times(rng.usize(1..8)))
}

/// The ID of each resource that a state holds as finished.
fn finished(state: &Value) -> BTreeMap<String, String> {
    let resources = state["resources"].as_array().unwrap().iter();
    let whole = resources
        .filter(|resource| resource["instances"][0].is_object() && resource["instances"][0]["status"] != "tainted");
    whole
        .map(|resource| (resource["name"].to_string(), resource["instances"][0]["attributes"]["id"].to_string()))
        .collect()
}

#[test]
fn no_disturbance_applies_a_mock_loses_a_resource_or_hides_a_lock() {
    let mut figures: BTreeMap<&str, usize> = BTreeMap::new();
    let first_seed = std::env::var("ORCH_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first_seed..first_seed + rounds(4) {
        let (mut rng, http) = (Rng::with_seed(seed), HttpBackend::start());
        let project =
            Project::new(YAML).engine(Engine::ALL[seed as usize % 4]).yaml(&http.yaml()).file("module/main.tf", MODULE);
        let mut count = |what, times| *figures.entry(what).or_default() += times;

        let mut running = project.spawn("all up --yes --lock-timeout 0s");
        let signal = [Some(Signal::KILL), Some(Signal::INT), Some(Signal::TERM), None][rng.usize(..4)];
        let (mut moment, is_faulted) = (0, signal.is_none() || rng.bool());
        for is_signal in [false, true] {
            moment = rng.usize(moment..REQUESTS);
            wait_until("the moment comes", || http.count("* *") >= moment || !running.is_running());
            std::thread::sleep(Duration::from_millis(rng.u64(0..60)));
            match signal.filter(|_| is_signal && running.is_running()) {
                Some(signal) => {
                    running.signal_if_running(signal);
                    count(if signal == Signal::KILL { "kills" } else { "interrupts" }, 1);
                }
                None if is_faulted && !is_signal => {
                    let (requests, fault) = random_fault(&mut rng);
                    http.fault(&requests, fault);
                }
                None => {}
            }
        }
        let mut story = running.wait().to_string();
        http.clear_faults();
        count("faults served", http.faults_served());

        // Nothing is done but what a failure says to do.
        for attempt in 0.. {
            let run = project.orch("all up --yes --lock-timeout 0s");
            story += &format!("\n{run}");
            count("states rescued", run.text().matches("the rescued state is now in the backend").count());
            if run.status.success() {
                break;
            }
            let locked = STACKS.iter().find(|stack| run.text().contains(&format!("orch unlock {stack}")));
            assert!(attempt < 3 && locked.is_some(), "seed {seed} is stuck:\n{story}");
            project.orch(["unlock", locked.unwrap(), "--yes"]).ok();
            count("locks released as told", 1);
        }

        let ledger = std::fs::read_to_string(project.outside("home/ledger")).unwrap();
        assert!(!ledger.contains("mock-key") && !http.ever_held("mock-key"), "seed {seed} applied a mock:\n{story}");
        for line in ledger.lines() {
            assert!(http.ever_held(line.split(' ').nth(2).unwrap()), "seed {seed} lost {line}:\n{story}");
        }
        for path in STACKS.map(|stack| format!("dev/{stack}")) {
            let last = finished(&http.state(&path).unwrap());
            let is_kept = |state: &Value| finished(state).iter().all(|(name, id)| last[name] == *id);
            assert!(
                last.len() == 2 && http.history(&path).iter().all(is_kept),
                "seed {seed} created twice in {path}:\n{story}"
            );
            assert!(http.lock_holder(&path).is_none(), "seed {seed} left {path} locked:\n{story}");
        }
        let output = |stack: &str, name: &str| http.state(&format!("dev/{stack}")).unwrap()["outputs"][name].clone();
        assert!(output("b", "key") == output("a", "id") && output("c", "key") == output("b", "id"), "seed {seed}");
        count("rounds", 1);
    }
    println!("{figures:?}");
}
