//! `doctor`.

use super::fixtures::{RANDOM, deployed, many};
use crate::support::{Fault, HttpBackend};

#[test]
fn doctor_finds_each_problem_and_gives_a_remedy() {
    let http = HttpBackend::start();
    let project = deployed(many(3, RANDOM).yaml(&http.yaml()).yaml("output_retries: 0"));
    project.orch("doctor").ok().says("OpenTofu 1.11.5").says("1 provider").says("holds 1 resource");

    http.plant_lock("dev/s0", "stuck", "runner@crashed-job");
    http.fault("GET dev/s1", Fault::status(403));
    std::fs::write(&super::store::binaries(&project.cache_dir())[0], "").unwrap();
    let report = project.orch("doctor --memory 10M --json").exits(1).json();
    let remedy = |subject: &str| {
        let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["subject"] == subject);
        finding.unwrap()["remedy"].as_str().unwrap_or_default().to_owned()
    };
    assert!(remedy("state of s0").contains("orch unlock s0"));
    assert!(remedy("state of s1").contains("credentials"));
    assert_eq!(remedy("state of s2"), "");
    assert!(remedy("provider store").contains("orch prune"));
    assert!(remedy("memory").contains("more memory"));
    assert_eq!(http.lock_holder("dev/s0").unwrap()["ID"], "stuck");

    project.yaml("engine: no-such-engine").orch("doctor").exits(1).says("not on PATH");
}
