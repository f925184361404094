//! `hooks`, `args`, `retry` and `timeout`.

use serde_json::Value;

use super::{RELAY, assert_not_kept, relays};
use crate::support::Project;

/// The lines that hooks have added to `trail` since the last look.
fn trail(project: &Project) -> Vec<String> {
    let text = if project.exists("trail") { project.read("trail") } else { String::new() };
    project.write("trail", "");
    text.lines().map(str::to_owned).collect()
}

#[test]
fn hooks_run_in_order_round_plans_and_applies() {
    let names = ["before_plan", "after_plan", "before_up", "after_up", "before_down", "after_down", "on_failure"];
    let hooks: String = names.iter().map(|name| format!("  {name}: echo $ORCH_HOOK >> trail\n")).collect();
    let project =
        relays(&format!("hooks:\n{hooks}stacks:\n  a:\n    hooks: {{after_up: [[sh, -c, echo own >> trail]]}}\n"));
    project.orch("plan a").ok();
    assert_eq!(trail(&project), ["before_plan", "after_plan"]);
    project.command("up a --yes").dir(project.path("stacks")).run().ok();
    assert_eq!(trail(&project), ["before_plan", "after_plan", "before_up", "after_up", "own"]);
    project.orch("up a --yes").ok();
    assert_eq!(trail(&project), ["before_plan", "after_plan"]);
    project.orch("down a --yes").ok();
    assert_eq!(trail(&project), ["before_plan", "after_plan", "before_down", "after_down"]);
}

#[test]
fn a_hook_gets_the_env_the_stack_the_work_directory_and_the_plan() {
    let project = relays(
        r#"
        environment: {TEAM: web}
        hooks:
          before_up:
            - echo $ORCH_ENV $ORCH_STACK $TEAM $ORCH_PROVISIONAL $ORCH_ROOT >> trail
            - cp "$ORCH_PLAN_JSON" plan.json && cp "$ORCH_WORK_DIR/main.tf" copy.tf
            - echo "$ORCH_PLAN_JSON" > where
          after_up:
            - cd "$ORCH_WORK_DIR" && "$ORCH_ENGINE" output -raw value
        stacks: {a: {inputs: {value: from-the-state}}}
        "#,
    );
    project.orch("up a --yes").ok().says("[a] from-the-state");
    assert_eq!(trail(&project), [format!("dev a web false {}", project.root().display())]);
    let plan: Value = serde_json::from_str(&project.read("plan.json")).unwrap();
    assert_eq!(plan["resource_changes"][0]["address"], "terraform_data.this");
    assert_eq!(project.read("copy.tf"), project.read("stacks/a/main.tf"));
    assert!(!project.exists(project.read("where").trim()));
}

#[test]
fn a_policy_vetoes_an_apply_however_it_was_approved() {
    let project = relays(
        "
        hooks:
          before_up: [[./policy]]
          on_failure: echo $ORCH_STACK $ORCH_ERROR >> trail
        stacks:
          a: {inputs: {value: huge}}
          b: {after: a}
        ",
    )
    .script("policy", "#!/bin/sh\nif grep -q huge \"$ORCH_PLAN_JSON\"; then echo too expensive; exit 7; fi\n");
    let spy = project.spy();
    let run = project.orch("all up --yes --json").exits(1).reports("a", "failed").reports("b", "skipped");
    assert_eq!(run.says("too expensive").says("stacks.yaml:2").stack("a")["error"]["kind"], "hook");
    assert_eq!(trail(&project), ["a a `before_up` hook failed (exit status: 7)"]);

    project.orch("all plan --out review").ok();
    project.orch("all up --plan review").exits(1).says("too expensive");
    project.orch("run a -- apply -auto-approve").exits(1).says("too expensive");
    project.terminal("up a").expect("?").send("yes\n").wait().exits(1).says("too expensive");
    assert_eq!(spy.count("apply"), 0);
}

#[test]
fn a_failing_before_plan_hook_stops_the_stack_and_a_working_one_may_change_its_source() {
    let project = relays("hooks: {before_plan: cp built stacks/a/built}\nstacks: {a: {}}\n")
        .file("stacks/a/built.tf", "output \"built\" { value = file(\"built\") }");
    let spy = project.spy();
    project.orch("plan a").exits(1).says("`before_plan` hook failed");
    assert_eq!(spy.count("plan"), 0);
    project.write("built", "fresh");
    project.orch("up a --yes").ok();
    assert_eq!(project.output("a", "built"), "fresh");
}

#[test]
fn a_value_in_a_shell_hook_stays_text() {
    let awkward = "a  b; touch pwned `touch pwned` $(touch pwned) '\" \\ *";
    let project = relays(
        r#"
        vars:
          text: ${{ file('text') }}
          note: echo whole | tr a-z A-Z >> trail
        hooks:
          before_plan:
            - printf '%s\n' ${{ vars.text }} "${{ vars.text }}" '${{ vars.text }}' >> trail
            - printf '%s\n' "$(printf %s ${{ vars.text }})" >> trail
            - |
              # it's a comment
              cat <<END >> trail
              ${{ vars.text }}
              END
              cat <<'END' > /dev/null
              it's
              END
              printf '%s\n' ${{ vars.text }} >> trail
            - [sh, -c, 'printf "%s\n" "$0" >> trail', '${{ vars.text }}']
            - ${{ vars.note }}
            - ${{ ['touch', 'pwned'] if env == 'prod' else null }}
        stacks: {a: {}}
        "#,
    )
    .file("text", awkward);
    project.orch("plan a").ok();
    assert_eq!(trail(&project), [[awkward; 7].as_slice(), &["WHOLE"]].concat());
    assert!(!project.exists("pwned"));
    project.edit("stacks.yaml", "${{ vars.note }}", "${{ getenv('HOME') }}");
    project.orch("plan a").exits(1).says("comes from outside the project");
}

#[test]
fn a_secret_reaches_a_hook_but_no_command_line_or_log() {
    let project = relays(
        r#"
        hooks:
          before_plan:
            - ps -o args= -p $$ > line; echo ${{ secret(getenv('KEY')) }} | tee trail
        stacks: {a: {}}
        "#,
    )
    .env("KEY", "hook-canary");
    project.orch("plan a").ok().says("(sensitive)").never_says("canary");
    assert_eq!(trail(&project), ["hook-canary"]);
    assert!(project.read("line").contains("ORCH_VALUE_1") && !project.read("line").contains("canary"));
    assert_not_kept(&project, "canary");

    project.write("stacks.yaml", "hooks: {before_plan: [[echo, \"${{ secret(getenv('KEY')) }}\"]]}\nstacks: {a: {}}");
    project.orch("plan a").exits(1).says("cannot be on a command line").never_says("canary");
}

#[test]
fn a_mock_reaches_no_command_environment_or_up_hook() {
    let project = relays(
        r#"
        output_retries: 0
        vars:
          id: ${{ output('a.value', mock='mock') }}
        stacks:
          a: {inputs: {value: real}}
          b:
            hooks:
              before_up: echo hook ${{ vars.id }} >> trail
          command:
            source: relay
            inputs:
              value: ${{ cmd(['sh', '-c', 'echo cmd $0 >> trail', vars.id]) }}
          environment:
            source: relay
            environment: {ID: '${{ vars.id }}'}
            hooks: {before_plan: echo environment $ID >> trail}
          auth:
            source: relay
            auth: [sh, -c, 'echo auth $0 >> trail; echo {}', '${{ vars.id }}']
        "#,
    );
    let run = project.orch("all plan --exclude a --json").ok();
    run.reports("environment", "deferred").reports("auth", "deferred");
    project.orch("up b --yes").exits(3);
    assert!(trail(&project).is_empty());
    project.orch("all up --yes").ok();
    let mut lines = trail(&project);
    lines.sort();
    assert_eq!(lines, ["auth real", "cmd real", "environment real", "hook real"]);
}

#[test]
fn args_reach_their_subcommand() {
    let project = relays(
        "
        args:
          init: -lock-timeout=7s
          plan: [-parallelism, '${{ 1 + 2 }}']
          apply: [-compact-warnings]
          destroy: [-refresh=false]
        stacks: {a: {}}
        ",
    );
    let spy = project.spy();
    project.orch("up a --yes").ok();
    project.orch("down a --yes").ok();
    let (plans, applies) = (spy.calls_to("plan"), spy.calls_to("apply"));
    assert!(spy.calls_to("init")[0].has("-lock-timeout=7s"));
    assert!(plans.iter().chain(&applies).all(|call| call.has("-parallelism=3")), "{plans:?}");
    assert!(applies[0].has("-compact-warnings") && !plans[0].has("-compact-warnings"));
    assert!(!plans[0].has("-refresh=false") && plans.last().unwrap().has("-refresh=false"));
}

#[test]
fn args_cannot_get_round_a_guard() {
    let project = relays("protect: true\nstacks: {a: {}}\n");
    project.orch("up a --yes").ok();
    let (state, spy) = (project.read(".orch-state/dev/a.tfstate"), project.spy());
    let attempts = [
        ("plan: [-destroy]", 1),
        ("plan: [--destroy=true]", 1),
        ("plan: [\"${{ getenv('FLAG', '-destroy') }}\"]", 1),
        ("plan: [-var, value=1]", 1),
        ("plan: [-state=other]", 1),
        ("apply: [other.tfplan]", 1),
        ("apply: [-lock=false]", 1),
        ("init: [-backend-config=path=other]", 1),
        ("plan: [-replace=terraform_data.this]", 3),
    ];
    for (args, code) in attempts {
        project.write("stacks.yaml", &format!("protect: true\nstacks: {{a: {{}}}}\nargs: {{{args}}}\n"));
        project.orch("up a --yes").exits(code);
    }
    project.write("stacks.yaml", "environment: {TF_CLI_ARGS_plan: -destroy}\nstacks: {a: {}}\n");
    project.orch("up a --yes --json").ok().reports("a", "unchanged").says("is ignored");
    assert_eq!((spy.count("apply"), project.read(".orch-state/dev/a.tfstate")), (0, state));
}

#[test]
fn an_error_that_matches_a_pattern_is_tried_again() {
    let project = relays("retry: {patterns: ['not .* ready'], attempts: 3, delay: 1ms}\nstacks: {a: {}}\n");
    let spy = project.spy();
    let failing = |message: &str| format!("[ $subcommand != plan ] || {{ echo 'Error: {message}' >&2; exit 1; }}");
    spy.before(&failing("not quite ready"));
    project.orch("plan a").exits(1);
    assert_eq!(spy.count("plan"), 3);
    spy.before(&failing("something else"));
    project.orch("plan a").exits(1);
    assert_eq!(spy.count("plan"), 4);
    spy.before(&format!(
        "[ -e $spy/failed ] || {}",
        failing("503 Service Unavailable").replace("exit", ": > $spy/failed; exit")
    ));
    project.orch("plan a").ok();
    assert_eq!(spy.count("plan"), 6);
}

#[test]
fn a_hook_that_outlasts_the_timeout_is_stopped() {
    let project = Project::new("timeout: 1s\nhooks: {before_plan: sleep 600}\nstacks: {a: {}}\n").stack("a", RELAY);
    project.orch("plan a").exits(1).says("out of time").says("raise `timeout`");
}
