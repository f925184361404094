//! What CI services and other tools read: folds, annotations, summaries, JUnit and events.

use regex::Regex;
use serde_json::{Value, json};

use super::fixtures::{self, MARKUP};
use crate::support::Project;

fn document(project: &Project, path: &str) -> Value {
    serde_json::from_str(&project.read(path)).unwrap()
}

/// The lines that GitHub's runner takes for commands.
fn commands(text: &str) -> Vec<&str> {
    text.lines().filter(|line| line.trim_start().starts_with("::") || line.contains("##[")).collect()
}

#[test]
fn a_plan_is_folded_and_summarised_for_each_service() {
    let project = fixtures::edited().file("summary.md", "From an earlier command.\n");
    let on_github = |args: &str| {
        project.command(args).env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", project.path("summary.md"))
    };
    let run =
        on_github("all plan -j 1").run().ok().says("::group::db: 1 to replace (provisional)\n").never_says("canary");
    let text = run.text();
    let kinds: Vec<&str> = commands(&text).iter().map(|line| line.split("::").nth(1).unwrap_or(line)).collect();
    assert_eq!(kinds, ["group", "endgroup"].repeat(3), "{run}");
    assert!(project.read("summary.md").starts_with("From an earlier command.\n## orch plan in dev: 1 to delete"));
    on_github("plan kms").env("ORCH_CI", "none").run().ok().never_says("::group::");

    let reports = "--report widget.json --report junit.xml --report code-quality.json --events events.jsonl -v";
    let run = project.command(&format!("all plan {reports}")).env("GITLAB_CI", "true").run().ok();
    let section = r"(?s)\x1b\[0Ksection_start:\d+:([\w.-]+)\[collapsed=true\]\r\x1b\[0K.+?\n\x1b\[0Ksection_end:\d+:([\w.-]+)\r\x1b\[0K\n";
    let sections: Vec<_> = Regex::new(section).unwrap().captures_iter(&run.stdout).collect();
    assert!(sections.len() == 3 && sections.iter().all(|names| names[1] == names[2]), "{run}");
    assert_ne!(sections[0][1], sections[1][1]);
    assert_eq!(document(&project, "widget.json"), json!({"create": 3, "update": 1, "delete": 3}));
    assert_eq!(document(&project, "code-quality.json"), json!([]));

    let xml = project.read("junit.xml");
    let junit = roxmltree::Document::parse(&xml).unwrap();
    let site = junit.descendants().find(|case| case.attribute("name") == Some("site")).unwrap();
    assert!(site.first_element_child().unwrap().text().unwrap().contains(MARKUP), "{xml}");
    assert!(!xml.contains("canary") && !project.read("events.jsonl").contains("canary"));
}

#[test]
fn errors_are_annotated_at_their_file_and_line_in_the_repository() {
    let project = fixtures::failing().env("GITHUB_ACTIONS", "true");
    std::fs::create_dir(project.outside(".git")).unwrap();
    let run = project.orch("plan broken --json --report gl-code-quality-report.json --report widget.json").exits(1);
    let expected = "::error file=project/stacks/broken/main.tf,line=3,title=broken%3A plan failed::plan failed%0A%0AError: Reference";
    assert!(matches!(commands(&run.stderr)[..], [only] if only.starts_with(expected)), "{run}");
    assert_eq!(run.json()["exit_code"], 1);
    let issue = &document(&project, "gl-code-quality-report.json")[0];
    assert_eq!(issue["location"], json!({"path": "project/stacks/broken/main.tf", "lines": {"begin": 3}}));
    assert!(document(&project, "widget.json").get("create").is_none(), "a failed plan must not read as no changes");

    project.write("stacks.yaml", "stacks:\n  good: {}\n  broken: {tgas: [a]}\n");
    project.orch("check").exits(1).says("::error file=project/stacks.yaml,line=3,title=unknown key `tgas`::");
}

#[test]
fn junit_has_a_case_for_each_stack_and_for_a_run_that_never_started() {
    let project = fixtures::failing();
    let cases = || {
        let xml = project.read("junit.xml");
        let junit = roxmltree::Document::parse(&xml).unwrap();
        let suite = junit.root_element().first_element_child().unwrap();
        let counts = ["tests", "failures", "skipped"].map(|count| suite.attribute(count).unwrap()).join(" ");
        let cases = suite.children().filter(roxmltree::Node::is_element).map(|case| {
            format!("{} {}", case.attribute("name").unwrap(), case.first_element_child().unwrap().tag_name().name())
        });
        std::iter::once(counts).chain(cases).collect::<Vec<_>>()
    };
    project.orch("all plan --keep-going --report junit.xml").exits(1);
    assert_eq!(cases(), ["3 1 1", "broken failure", "good system-out", "later skipped"]);
    project.orch("all validate --report junit.xml").exits(1);
    assert_eq!(cases()[0], "3 1 0");
    project.orch("all plan -e nowhere --report junit.xml").exits(1);
    assert_eq!(cases(), ["1 1 0", "plan failure"]);
}

fn events(project: &Project) -> Vec<Value> {
    let text = std::fs::read_to_string(project.path("events.jsonl")).unwrap_or_default();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn events_arrive_while_the_run_goes_on_and_end_with_its_result() {
    let waiting = r#"
        variable "gate" {}
        resource "terraform_data" "it" {
          provisioner "local-exec" { command = "until [ -e ${var.gate} ]; do sleep 0.05; done" }
        }
    "#;
    let project = Project::new("stacks: {first: {}, second: {after: [first]}}");
    let project = project.stack("first", fixtures::PLAIN).stack("second", waiting);
    let gate = format!("gate={}", project.path("gate").display());
    let mut running = project.spawn(["all", "up", "--yes", "--json", "--events", "events.jsonl", "--input", &gate]);
    let has_begun = |event: &Value| event["event"] == "line" && event["stack"] == "second";
    crate::support::wait_until("the second stack is being applied", || events(&project).iter().any(has_begun));
    project.write("gate", "");
    let run = running.wait().ok();

    let events = events(&project);
    assert!(
        events
            .iter()
            .all(|event| event["version"] == 1 && humantime::parse_rfc3339(event["time"].as_str().unwrap()).is_ok())
    );
    let names = events.iter().map(|event| event["event"].as_str().unwrap());
    let steps: Vec<&str> = names.filter(|name| name.contains('_')).collect();
    let wave = ["wave_started", "stack_started", "stack_finished"];
    assert_eq!(
        steps,
        [&["run_started", "pass_started"][..], &wave, &wave, &["pass_finished", "run_finished"]].concat()
    );
    let finished = events.iter().find(|event| event["event"] == "stack_finished").unwrap();
    assert_eq!(finished["result"], run.stack("first"));
    assert_eq!(events.last().unwrap()["result"], run.json());
}

#[test]
fn the_event_stream_ends_properly_whatever_the_command() {
    let project = fixtures::failing();
    for (args, code) in [("list", 0), ("plan nothing", 1)] {
        project.orch(&format!("{args} --events events.jsonl")).exits(code);
        let events = events(&project);
        assert_eq!(
            (events.len(), &events[1]["event"], &events[1]["exit_code"]),
            (2, &json!("run_finished"), &json!(code))
        );
    }
    project.orch("up good --yes --events stacks.yaml/events").exits(1).says("cannot write").never_says("applied");
}
