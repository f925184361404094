//! `all drift`.

use super::fixtures::{PLAIN, changes, deployed, pair};
use crate::support::{Engine, Project};

const FILE: &str = r#"
    resource "local_file" "motd" {
      filename = pathexpand("~/motd")
      content  = "hello"
    }
"#;

#[test]
fn drift_names_what_changed_outside_the_code_and_changes_nothing() {
    for engine in [Engine::Tofu1_11, Engine::Terraform1_5] {
        let project =
            Project::new("stacks: {files: {}, calm: {}}").engine(engine).stack("files", FILE).stack("calm", PLAIN);
        let project = deployed(project);
        project.orch("all drift").ok();

        let state = project.read(".orch-state/dev/files.tfstate");
        std::fs::remove_file(project.outside("home/motd")).unwrap();
        // A change in the code is not drift.
        project.write("stacks/calm/more.tf", "resource \"terraform_data\" \"more\" {}");
        let run = project.orch("all drift --json").exits(2).reports("files", "drifted").reports("calm", "unchanged");
        assert_eq!(changes(&run, "files"), ["delete local_file.motd"]);
        run.says("local_file.motd was deleted outside the code");
        assert_eq!(project.read(".orch-state/dev/files.tfstate"), state);
    }
}

#[test]
fn drift_takes_no_mock() {
    let project = deployed(pair().yaml("output_retries: 0"));
    project.remove(".orch-state/dev/kms.tfstate");
    project.orch("all drift --accept-state kms --json").exits(3).reports("db", "refused");
}
