//! plan.md, as a Markdown parser reads it.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::fixtures::{self, PLAIN};
use crate::support::Project;

/// Fails on any markup but orch's own. Returns the text outside code, and the code.
#[track_caller]
fn parsed(markdown: &str) -> (String, Vec<String>) {
    let own = regex::Regex::new(r"^(<details><summary><code>[\w/-]+</code>: [\w ,]+</summary>|</details>)\n$").unwrap();
    let (mut prose, mut code, mut is_in_block) = (String::new(), Vec::<String>::new(), false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Html(html) | Event::InlineHtml(html) => assert!(own.is_match(&html), "{html}\n{markdown}"),
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => panic!("a link in\n{markdown}"),
            Event::Start(Tag::CodeBlock(_)) => (is_in_block, _) = (true, code.push(String::new())),
            Event::End(TagEnd::CodeBlock) => is_in_block = false,
            Event::Text(text) if is_in_block => code.last_mut().unwrap().push_str(&text),
            Event::Text(text) => prose.push_str(&text),
            Event::Code(text) => code.push(text.into_string()),
            _ => {}
        }
    }
    assert!(!markdown.lines().any(|line| line.starts_with('/')), "GitLab would run a line of\n{markdown}");
    assert_eq!(markdown.matches("\n<details>").count(), markdown.matches("\n</details>").count());
    (prose, code)
}

#[test]
fn destructive_changes_come_first_and_resource_text_stays_text() {
    let project = fixtures::edited();
    project.orch("all plan --out review --report copy.md").ok();
    let markdown = project.read("review/plan.md");
    let lines: Vec<&str> = markdown.lines().filter(|line| !line.is_empty()).collect();
    assert_eq!(lines[0], "## orch plan in dev: 1 to delete, 2 to replace, 1 to update, 1 to create");
    assert!(lines[2].ends_with("Destructive changes"), "{markdown}");
    let replaced =
        "- **replace** `terraform_data.db` in `db`, because `kms.id` changes; `triggers_replace` forces replacement";
    assert_eq!(lines[4], replaced);
    assert!(lines[5].starts_with("- **delete** "), "{markdown}");
    assert_eq!(lines.last(), Some(&"Unchanged: `dns`."));
    assert!(!markdown.contains("canary") && !project.read("copy.md").contains("canary"), "{markdown}");

    let (prose, code) = parsed(&markdown);
    assert!(!prose.contains("everyone"), "{prose}");
    assert!(code.iter().any(|code| code.starts_with("terraform_data.old[\"</pre>") && code.ends_with("]]>\"]")));
    let diff = code.iter().find(|code| code.contains("terraform_data.page will be updated")).unwrap();
    let marked = |text: &str| diff.lines().find(|line| line.ends_with(text)).unwrap().chars().next();
    assert_eq!([marked("size small"), marked("size large"), marked("- item")], [Some('-'), Some('+'), Some(' ')]);

    project.orch("all up --plan review --report applied.md").ok();
    assert!(project.read("applied.md").starts_with("## orch up in dev: 1 deleted, 2 replaced, 1 updated, 1 created\n"));
}

#[test]
fn a_huge_plan_fits_a_comment_and_counts_what_is_left_out() {
    let many = r#"
        variable "servers" { default = 2 }
        resource "terraform_data" "it" {
          count = var.servers
          input = join("\n", [for line in range(3000 / var.servers) : "a line of some length, number ${line}"])
        }
    "#;
    let project = Project::new(
        "stacks: {large: {inputs: {servers: 3}}, many: {source: stacks/large, inputs: {servers: 150}}, small: {}}",
    );
    let project = project.stack("large", many).stack("small", PLAIN);
    project.orch("all plan --report plan.md").ok();
    let markdown = project.read("plan.md");
    assert!((40_000..=60_000).contains(&markdown.len()), "{}", markdown.len());
    let (_, code) = parsed(&markdown);
    let diffs: Vec<&String> = code.iter().filter(|code| code.contains("will be created")).collect();
    assert_eq!(diffs.iter().map(|diff| diff.ends_with(" more lines\n")).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn a_run_that_fails_early_replaces_the_last_report() {
    let project = fixtures::failing();
    project.orch("plan good --report out/plan.md").ok();
    project.orch("all plan --keep-going --report out/plan.md").exits(1);
    let (prose, code) = parsed(&project.read("out/plan.md"));
    assert!(prose.starts_with("orch plan in dev: failed, 1 to create"), "{prose}");
    assert!(code[0].contains("error: broken: plan failed") && code[0].contains("var.undeclared"), "{code:?}");

    project.edit("stacks.yaml", "after", "afetr");
    project.orch("all plan --report out/plan.md").exits(1);
    let (prose, code) = parsed(&project.read("out/plan.md"));
    assert!(prose.starts_with("orch plan: failed") && code[0].contains("did you mean `after`?"), "{prose} {code:?}");
}

#[test]
fn a_report_of_no_known_format_stops_the_run_and_an_unwritable_one_fails_it() {
    let project = fixtures::failing();
    let spy = project.spy();
    let run = project.orch("up good --yes --report plan.txt").exits(1).says(".md, .html");
    assert_eq!((spy.calls().len(), run.text().matches("error:").count()), (0, 1));

    let run = project.orch("plan good --json --report stacks.yaml/plan.md --report plan.md").exits(1);
    assert_eq!(run.reports("good", "planned").json()["error"]["kind"], "io");
    assert!(project.exists("plan.md"));
}
