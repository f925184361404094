//! Terragrunt is the judge of every function and operator, both where an import works one out and
//! where it leaves an expression.

use regex::{Captures, Regex};

use super::{recorder, terragrunt, unit, with_terragrunt};
use crate::support::Project;

/// One a line, in which these letters stand for operands.
const EXPRESSIONS: &str = include_str!("expressions.txt");
const OPERANDS: [(&str, &str); 5] = [
    ("S", r#""alpha-beta-1""#),
    ("N", "7"),
    ("F", r#""false""#),
    ("L", r#"["c", "a", "b"]"#),
    ("M", r#"{"x": 1, "y-z": 2}"#),
];

#[test]
fn expressions_give_what_terragrunt_gives() {
    let operand = Regex::new(r"(?<before>^|[^\w%])(?<letter>[SNFLM])\b").unwrap();
    let (mut config, mut names) = (String::from("locals {\n"), Vec::new());
    let mut project = with_terragrunt(Project::empty());
    for (letter, json) in OPERANDS {
        config += &format!("known_{letter} = {json}\nopen_{letter} = jsondecode(get_env(\"{letter}\"))\n");
        project = project.env(letter, json);
    }
    config += "}\ninputs = {\n";
    for (line, expression) in (1..).zip(EXPRESSIONS.lines()) {
        for kind in ["known", "open"] {
            let local = |found: &Captures| format!("{}local.{kind}_{}", &found["before"], &found["letter"]);
            config += &format!("{kind}_{line} = [{}]\n", operand.replace_all(expression, local));
            names.push(format!("{kind}_{line}"));
        }
    }
    project.write("app/terragrunt.hcl", &(config + "}\n"));
    project
        .write("app/main.tf", &recorder(&names.iter().map(|name| (name.as_str(), "type = any")).collect::<Vec<_>>()));
    terragrunt(&project, "run --working-dir app -- apply -auto-approve");

    let run = project.orch("import terragrunt --verify --json").ok();
    assert_eq!(unit(&run, "app")["status"], "converted");
    assert!(!project.read("stacks.yaml").contains("vars.known"));
}

#[test]
fn try_never_hides_a_command_that_fails() {
    let yaml = "stacks: {app: {inputs: {name: \"${{ try(cmd(['false']), 'fallback') }}\"}}}";
    let project = Project::new(yaml).stack("app", &recorder(&[("name", "")]));
    project.orch("plan app").exits(1).says("`false` failed").never_says("\"fallback\"");
}

#[test]
fn a_mistake_in_a_call_names_the_function() {
    for (call, message) in [
        ("cidrsubnet('10.0.0.0/16', 2, 4)", "`cidrsubnet` has no room"),
        ("upper()", "`upper` cannot take 0 arguments"),
        ("try(fromat('x'), 1)", "did you mean `format`?"),
        ("[1] | collect(1)", "collect(ITEM, RESULT)"),
    ] {
        let project = Project::new(&format!("stacks: {{app: {{inputs: {{name: \"${{{{ {call} }}}}\"}}}}}}"));
        project.stack("app", &recorder(&[("name", "")])).orch("check").exits(1).says(message).says("stacks.yaml:1");
    }
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../docs/expressions.md");
    let called = Regex::new(r"\b([a-z][a-z0-9]{2,})\(").unwrap();
    for name in called.captures_iter(EXPRESSIONS).map(|found| found[1].to_owned()) {
        assert!(manual.contains(&format!("`{name}")), "docs/expressions.md lacks {name}");
    }
}
