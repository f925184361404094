//! Help for editors and shells: the JSON Schema, and completion.

use std::path::Path;

use super::fixtures::PLAIN;
use crate::support::{Project, tool};

#[test]
fn the_schema_accepts_what_orch_does_and_rejects_its_mistakes() {
    let project = Project::empty();
    project.orch("new project .").ok();
    project.orch("new stack db").ok();
    project.write("schema.json", &project.orch("schema").ok().stdout);
    let validate = |files: &[String]| {
        let options = ["--schemafile", "schema.json", "--default-filetype", "yaml"];
        let arguments: Vec<&str> = options.into_iter().chain(files.iter().map(String::as_str)).collect();
        project.program(tool("check-jsonschema/check-jsonschema"), &arguments[..]).run()
    };

    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").read_dir().unwrap();
    let files = examples.map(|example| example.unwrap().path().join("stacks.yaml")).filter(|path| path.exists());
    project.write(
        "tagged.yaml",
        "x-a: 1\nprotect: ${{ env == 'prod' }}\nstacks: {a: {after: b, hooks: {before_up: [[ls, -l], pwd]}}}",
    );
    let own = ["stacks.yaml", "tagged.yaml"].map(String::from);
    validate(&files.map(|path| path.display().to_string()).chain(own).collect::<Vec<_>>()).ok();

    let mistakes = [
        "stack: {a: {}}",
        "stacks: [a]",
        "stacks: {a: {input: {}}}",
        "stacks: {a: {external: maybe}}",
        "stacks: {a: {output_retries: -1}}",
        "stacks: {a: {hooks: {before_apply: ls}}}",
        "{stacks: {a: {}}, envs: {dev: {source: x}}}",
    ];
    let names: Vec<String> = (0..mistakes.len()).map(|number| format!("mistake{number}.yaml")).collect();
    names.iter().zip(mistakes).for_each(|(name, text)| project.write(name, text));
    let run = validate(&names).exits(1);
    for (name, text) in names.iter().zip(mistakes) {
        assert!(run.stdout.contains(&format!("{name}::")), "the schema accepts {text}\n{run}");
        Project::new(text).stack("a", PLAIN).orch("check").exits(1).says("stacks.yaml:1:");
    }
}

/// What bash offers when Tab is pressed at the end of `line`.
fn completions(project: &Project, line: &str) -> Vec<String> {
    let script = r#"
        eval "$(orch completions bash)"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_TYPE=9
        function=$(complete -p orch | sed 's/.*-F \([^ ]*\).*/\1/')
        $function orch "${COMP_WORDS[COMP_CWORD]}" 2>/dev/null
        printf '%s\n' "${COMPREPLY[@]}"
    "#;
    let path = format!("{}:/usr/bin:/bin", Path::new(env!("CARGO_BIN_EXE_orch")).parent().unwrap().display());
    let arguments: Vec<&str> = ["-c", script, "bash"].into_iter().chain(line.split(' ')).collect();
    let run = project.program("bash", &arguments[..]).env("PATH", path).run().ok();
    run.stdout.lines().filter(|word| !word.is_empty() && !word.starts_with('-')).map(String::from).collect()
}

#[test]
fn bash_completes_commands_stacks_and_envs() {
    let yaml = "stacks: {db: {}, dns: {source: stacks/db, for_each: [eu, us]}}\nenvs: {dev: {}, prod: {}, pr-*: {}}";
    let project = Project::new(yaml).stack("db", PLAIN);
    assert_eq!(completions(&project, "orch all d"), ["down", "drift"]);
    assert_eq!(completions(&project, "orch up d"), ["db", "dns/eu", "dns/us"]);
    assert_eq!(completions(&project, "orch all plan --exclude dns/e"), ["dns/eu"]);
    assert_eq!(completions(&project, "orch all plan -e "), ["dev", "prod"]);
    assert_eq!(completions(&project, "orch graph --format m"), ["mermaid"]);

    project.write("other/stacks.yaml", "stacks: {vpc: {}}");
    assert_eq!(completions(&project, "orch -C other plan "), ["vpc"]);
    project.write("stacks.yaml", "stacks: [");
    assert_eq!(completions(&project, "orch up "), [""; 0]);
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        project.orch(["completions", shell]).ok().says("ORCH_COMPLETE");
    }
}
