//! With `ORCH_PLAN_KEY`, a saved plan can lie where anyone may download it.

use super::fixtures::{new_key, pair};
use crate::support::{HttpBackend, Project};

const CANARY: &str = "canary-7f3a9c";

fn with_a_secret(http: &HttpBackend) -> Project {
    let yaml = "
        stacks:
          a:
            inputs:
              password: ${{ getenv('PASSWORD') }}
          b:
            inputs:
              exposed: ${{ output('a.password') }}
    ";
    let giver = r#"
        variable "password" { sensitive = true }
        output "password" {
          value     = var.password
          sensitive = true
        }
    "#;
    let taker = "variable \"exposed\" {}\nresource \"terraform_data\" \"this\" { input = var.exposed }";
    Project::new(yaml).yaml(&http.yaml()).stack("a", giver).stack("b", taker).env("PASSWORD", CANARY)
}

#[test]
fn only_the_key_opens_it_and_no_file_shows_a_secret() {
    let (http, key) = (HttpBackend::start(), new_key());
    let project = with_a_secret(&http);
    let with = |key: &str, args: &str| project.command(args).env("ORCH_PLAN_KEY", key).run();
    project.orch("all plan --out review").ok();
    assert!(!project.files_containing("review", CANARY).is_empty());
    with(&key, "all up --plan review").exits(1).says("is not encrypted");

    with(&key, "all plan --out review").ok().says("encrypted");
    assert!(project.files_containing("review", CANARY).is_empty());
    assert!(project.read("review/plan.md").contains("terraform_data.this"));

    project.orch("all up --plan review").exits(1).says("is encrypted").says("ORCH_PLAN_KEY");
    with(&new_key(), "all up --plan review").exits(1).says("another key");
    with("", "all plan --out other").exits(1).says("ORCH_PLAN_KEY is empty");
    with("hunter2-hunter2", "all plan --out other").exits(1).says("age secret key").never_says("hunter2");
    assert!(!project.exists("other"));

    let index = project.path("review/review.json.age");
    let whole = std::fs::read(&index).unwrap();
    std::fs::write(&index, &whole[..whole.len() - 1]).unwrap();
    with(&key, "all up --plan review").exits(1).says("review.json.age");
    std::fs::write(&index, whole).unwrap();

    // A key file as an editor saves it, in the middle of a rotation.
    with(&format!("\u{feff}# created today\r\n{}\r\n{key}\r\n", new_key()), "all up --plan review").ok();
    assert!(http.ever_held(CANARY) && project.files_containing("review", CANARY).is_empty());
}

#[test]
fn a_secret_stays_masked_in_jobs_that_never_saw_it_made() {
    let http = HttpBackend::start();
    let project = with_a_secret(&http).env("ORCH_PLAN_KEY", new_key());
    project.orch("all plan --out review --part 1:1/1").ok();
    for step in ["--part 2:1/1", "--merge"] {
        project
            .command(&format!("all plan -v --out review {step}"))
            .without_env("PASSWORD")
            .run()
            .ok()
            .never_says(CANARY);
        assert!(project.files_containing("review", CANARY).is_empty());
    }
    assert!(project.read("review/plan.html").contains("(sensitive)"));
}

#[test]
fn a_saved_plan_inside_a_module_is_not_taken_for_its_code() {
    let project = pair("known").env("ORCH_PLAN_KEY", new_key());
    project.orch("all plan a --out node/review").ok();
    project.orch("all up --plan node/review --verify").ok();
}
