//! `--changed`.

use super::fixtures::{DATABASE, KEY, PLAIN, deployed};
use crate::support::Project;

const YAML: &str = r#"
    vars:
      sizes: {a: 1, b: 2}
    inputs:
      unused: offered to none
    include: [teams/*.yaml]
    stacks:
      kms:
        inputs: {generation: 1}
      db:
        inputs:
          key: ${{ output('kms.id') }}-${{ vars.sizes.a }}
      shard:
        source: stacks/kms
        for_each: ${{ vars.sizes }}
        inputs:
          generation: ${{ each.value }}
      app:
        var_files: [{path: app.tfvars, optional: true}]
        lock_file: locks/app.hcl
        generate:
          made.tf: {template: made.tf.j2}
        environment:
          POLICY: ${{ file('policy.json') }}
"#;

fn git(project: &Project, arguments: &str) {
    let identity = "-c user.name=test -c user.email=test@example.invalid";
    project.program("git", &format!("{identity} {arguments}")).run().ok();
}

fn on_a_branch(project: Project) -> Project {
    for arguments in ["init -q -b main", "add -A", "commit -qm base", "checkout -qb feature"] {
        git(&project, arguments);
    }
    project
}

fn estate() -> Project {
    let project = Project::new(YAML)
        .stack("kms", KEY)
        .stack("db", DATABASE)
        .stack(
            "app",
            "module \"outer\" { source = \"../../modules/outer\" }\nlocals { a = file(\"${path.module}/../../motd\") }",
        )
        .stack("team", PLAIN)
        .file("teams/one.yaml", "stacks: {team: {}}")
        .file("modules/outer/main.tf", "module \"inner\" { source = \"../inner\" }")
        .file("modules/inner/main.tf", PLAIN)
        .file("shared/versions.tf", "");
    std::os::unix::fs::symlink("../../shared/versions.tf", project.path("stacks/team/versions.tf")).unwrap();
    on_a_branch(
        ["made.tf.j2", "policy.json", "motd", "README.md"]
            .iter()
            .fold(project, |project, path| project.file(path, "# one\n")),
    )
}

/// Each selected stack as `NAME: REASON`.
#[track_caller]
fn selected(project: &Project, flags: &str) -> Vec<String> {
    let report = project.orch(&format!("list --json {flags}")).ok().json();
    let reasons = report["changed"].as_array().unwrap();
    assert_eq!(reasons.len(), report["stacks"].as_array().unwrap().len());
    reasons
        .iter()
        .map(|stack| format!("{}: {}", stack["name"].as_str().unwrap(), stack["because"].as_str().unwrap()))
        .collect()
}

fn undo(project: &Project) {
    git(project, "checkout -q .");
    git(project, "clean -qfd");
}

#[test]
fn an_edit_to_the_project_file_selects_the_stacks_whose_resolved_settings_differ() {
    let project = estate();
    let edits: [(&str, &str, &[&str]); 7] = [
        ("stacks:\n", "# a comment\nstacks:\n", &[]),
        ("offered to none", "still none", &[]),
        ("generation: 1", "generation: '${{ 2 - 1 }}'", &[]),
        ("generation: 1", "generation: 2", &["kms: `inputs.generation` changed", "db: it depends on `kms`"]),
        ("b: 2", "b: 2, c: 3", &["shard/c: it is new"]),
        ("a: 1", "a: 5", &["shard/a: `inputs.generation` changed", "db: `inputs.key` changed"]),
        ("  app:\n", "  app:\n    workspace: blue\n", &["app: `workspace` changed"]),
    ];
    for (from, to, expected) in edits {
        project.edit("stacks.yaml", from, to);
        assert_eq!(selected(&project, "--changed"), expected, "{to}");
        undo(&project);
    }
}

#[test]
fn a_file_selects_the_stacks_that_use_it() {
    let project = estate();
    let edits: [(&str, &[&str]); 9] = [
        ("README.md", &[]),
        ("stacks/db/new.tf", &["db: stacks/db/new.tf changed"]),
        ("modules/inner/main.tf", &["app: modules/inner/main.tf changed"]),
        ("motd", &["app: motd changed"]),
        ("app.tfvars", &["app: app.tfvars changed"]),
        ("locks/app.hcl", &["app: locks/app.hcl changed"]),
        ("made.tf.j2", &["app: `generate.made.tf` changed"]),
        ("policy.json", &["app: `environment` changed"]),
        ("shared/versions.tf", &["team: shared/versions.tf changed"]),
    ];
    for (path, expected) in edits {
        project.write(path, "# two\n");
        assert_eq!(selected(&project, "--changed"), expected);
        undo(&project);
    }
    project.remove("modules/inner");
    assert_eq!(selected(&project, "--changed"), ["app: modules/inner/main.tf changed"]);
    undo(&project);
    project.write("teams/two.yaml", "stacks: {second: {source: stacks/team}}");
    assert_eq!(selected(&project, "--changed"), ["second: it is new"]);
}

#[test]
fn the_base_is_the_merge_base_and_must_exist() {
    let project = estate();
    project.write("motd", "committed on the branch");
    git(&project, "commit -qam branch");
    git(&project, "checkout -q main");
    project.write("stacks/db/main.tf", &format!("{DATABASE}\n# later, on main"));
    git(&project, "commit -qam main");
    git(&project, "checkout -q feature");
    assert_eq!(selected(&project, "--changed"), ["app: motd changed"]);
    assert!(selected(&project, "--changed=HEAD").is_empty() && selected(&project, "--changed db").is_empty());
    project.orch("all plan --changed=origin/nowhere").exits(1).says("cannot find `origin/nowhere`");

    let url = format!("file://{}", project.root().display());
    git(&project, &format!("clone -q --depth 1 --no-single-branch {url} ../shallow"));
    project.orch("-C ../shallow list --changed=origin/main").exits(1).says("git fetch --unshallow");
    project.remove(".git");
    project.orch("list --changed").exits(1).says("git repository");
}

#[test]
fn only_what_changed_is_planned() {
    let project = on_a_branch(deployed(super::fixtures::pair()));
    let spy = project.spy();
    project.orch("all plan --changed --detailed-exitcode").ok().says("No stack is selected");
    project.write("stacks/db/more.tf", "output \"more\" { value = 1 }");
    project.orch("all plan --changed --detailed-exitcode").exits(2).says("[db] selected: stacks/db/more.tf changed");
    assert!(spy.count("plan") == 1 && spy.calls_to("plan")[0].is_in("db"));
}
