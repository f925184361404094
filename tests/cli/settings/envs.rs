//! Many envs, regions and teams, and the edges between them.

use serde_json::json;

use super::{RELAY, explained, listed, relays};
use crate::support::{HttpBackend, Project};

#[track_caller]
fn needs(project: &Project, stack: &str, env: &str) -> serde_json::Value {
    project.orch(["list", stack, "-e", env, "--json"]).ok().stack(stack)["needs"].clone()
}

#[test]
fn included_files_join_and_take_paths_from_the_root() {
    let project = relays("include: [teams/*.yaml, 'envs/**/*.yaml']\nstacks: {a: {}}\nenvs: {dev: {}}\n")
        .file("teams/web.yaml", "include: stacks.yaml\nstacks: {web: {source: relay, after: a}}\n")
        .file("teams/empty.yaml", "# nothing yet\n")
        .file("teams/.#web.yaml", "an editor's leftover")
        .file("envs/live/prod.yaml", "envs: {prod: {stacks: {web: {inputs: {value: big}}}}}\n")
        .file("envs/live/region.yaml", "envs: {prod: {inputs: {other: us}}}\n");
    assert_eq!(listed(&project, "list -e prod"), ["a@prod", "web@prod"]);
    project.orch("explain web -e prod").ok().says("envs/live/prod.yaml:1").says("envs/live/region.yaml:1");
}

#[test]
fn stacks_and_envs_extend_others() {
    let project = relays(
        "
        stacks:
          service: {only: [], source: relay, tags: [app], inputs: {value: {port: 80}}}
          api: {extends: service, inputs: {value: {name: api}}}
          a: {only: [prod], inputs: {other: kept}}
          copy: {extends: a}
        envs:
          dev: {}
          prod:
            stacks:
              service: {inputs: {value: {replicas: 3}}}
          standby:
            extends: prod
            stacks:
              api: {inputs: {value: {port: 81}}}
        ",
    );
    assert_eq!(listed(&project, "list --tag app"), ["api@dev"]);
    assert_eq!(explained(&project, "api value -e standby"), json!({"port": 81, "name": "api", "replicas": 3}));
    assert_eq!(listed(&project, "list -e prod"), ["a@prod", "api@prod", "copy@prod"]);
    assert_eq!(project.orch("list -e prod --json").stack("copy")["source"], "stacks/a");
    assert_eq!(listed(&project, "list -e standby"), ["api@standby"]);
}

#[test]
fn for_each_makes_a_stack_for_each_key() {
    let project = relays(
        "
        vars:
          regions: {eu: {cidr: 1}}
        stacks:
          a:
            for_each: ${{ vars.regions }}
            inputs:
              value: ${{ stack }} ${{ each.key }} ${{ each.value.cidr }}
          b:
            for_each: ${{ vars.regions | keys }}
            inputs:
              value: ${{ output('a/' ~ each.value ~ '.value') }}
          last: {source: relay, after: b}
        envs:
          dev: {}
          prod:
            vars:
              regions: {us: {cidr: 2}}
            stacks:
              b/us: {inputs: {other: own}}
        ",
    );
    assert_eq!(listed(&project, "list"), ["a/eu@dev", "b/eu@dev", "last@dev"]);
    assert_eq!(needs(&project, "last", "prod"), json!(["b/eu", "b/us"]));
    let project = project.env("ORCH_ENV", "prod");
    assert_eq!(listed(&project, "list '*/eu'"), ["a/eu@prod", "b/eu@prod"]);
    assert_eq!(listed(&project, "all up --yes b/us"), ["a/us@prod", "b/us@prod"]);
    assert_eq!(project.output("b/us", "value"), "a/us us 2");
    assert_eq!(project.output("b/us", "other"), "own");
    project.orch("plan b").exits(1).says("stands for several stacks");
}

#[test]
fn tags_and_exclusions_narrow_a_selection() {
    let project = relays(
        "
        stacks:
          a: {tags: [core]}
          b: {tags: [app, web], after: a}
          app/x: {source: relay, tags: app, after: 'b*'}
          app/y: {source: relay, after: [only-prod]}
          only-prod: {source: relay, only: 'pro*'}
        envs: {dev: {}, prod: {}}
        ",
    );
    assert_eq!(listed(&project, "list --tag app"), ["b@dev", "app/x@dev"]);
    assert_eq!(listed(&project, "list --tag core,web"), ["a@dev", "b@dev"]);
    assert_eq!(listed(&project, "list --exclude 'app/*'"), ["a@dev", "b@dev"]);
    assert_eq!(listed(&project, "all plan app/x --exclude a"), ["b@dev", "app/x@dev"]);
    assert_eq!(needs(&project, "app/y", "dev"), json!([]));
    assert_eq!(needs(&project, "app/y", "prod"), json!(["only-prod"]));
}

#[test]
fn every_way_to_read_an_output_makes_an_edge() {
    let read = "${{ output('a.value') }}";
    let ways = [
        "after: [a]".to_owned(),
        format!("inputs: {{value: {{deep: [\"{read}\"]}}}}"),
        format!("vars: {{x: \"{read}\"}}, inputs: {{value: '${{{{ vars.x }}}}'}}"),
        "inputs: {value: \"${{ output('a.value') if getenv('X', '') else 1 }}\"}".to_owned(),
        "inputs: {value: \"${{ getenv('X', output('a.value')) }}\"}".to_owned(),
        format!("generate: {{x.txt: \"{read}\"}}"),
        "generate: {x.txt: {template: x.j2}}".to_owned(),
        format!("backend: {{local: {{path: \"{read}\"}}}}"),
        format!("workspace: \"{read}\""),
        format!("environment: {{X: \"{read}\"}}"),
        format!("auth: [echo, \"{read}\"]"),
        format!("hooks: {{after_up: \"echo {read}\"}}"),
        format!("args: {{plan: \"-target={read}\"}}"),
    ];
    let stacks: String =
        ways.iter().enumerate().map(|(n, way)| format!("  s{n}: {{source: relay, {way}}}\n")).collect();
    let project = relays(&format!("stacks:\n  a: {{}}\n{stacks}"))
        .file("x.j2", "{% for item in output('a.value') %}{{ item }}{% endfor %}");
    let run = project.orch("list --json").ok();
    for (n, way) in ways.iter().enumerate() {
        let stack = run.stack(&format!("s{n}"));
        assert_eq!((&stack["needs"], &stack["wave"]), (&json!(["a"]), &json!(2)), "{way}");
    }
}

#[test]
fn what_is_ruled_out_or_undeclared_makes_no_edge() {
    let project = relays(
        "
        inputs:
          zone: ${{ output('a.value') }}
        stacks:
          a: {}
          b:
            inputs:
              value: ${{ output('a.value') if env == 'prod' else 'none' }}
          dns: {}
        envs: {dev: {}, prod: {}}
        ",
    )
    .stack("dns", "variable \"zone\" {}");
    assert_eq!(needs(&project, "b", "dev"), json!([]));
    assert_eq!(needs(&project, "b", "prod"), json!(["a"]));
    assert_eq!(needs(&project, "dns", "dev"), json!(["a"]));
}

#[test]
fn another_env_is_read_with_its_own_credentials_and_never_applied_implicitly() {
    let (shared, own) = (HttpBackend::start().with_basic_auth("keeper", "shared-pw"), HttpBackend::start());
    let project = relays(&format!(
        r#"
        stacks:
          a: {{only: [shared], inputs: {{value: zone-1}}}}
          b:
            only: [dev]
            inputs:
              value: ${{{{ output('a.value', env='shared') }}}}
        envs:
          dev:
            backend: {{http: {{address: '{}'}}}}
            environment: {{TF_HTTP_USERNAME: dev, TF_HTTP_PASSWORD: dev-pw}}
          shared:
            backend: {{http: {{address: '{}'}}}}
            auth: [cat, shared.json]
            output_retries: 0
        "#,
        own.url("b"),
        shared.url("a"),
    ))
    .file("shared.json", r#"{"TF_HTTP_USERNAME": "keeper", "TF_HTTP_PASSWORD": "shared-pw"}"#);
    assert_eq!(needs(&project, "b", "dev"), json!(["a@shared"]));
    project.orch("all up --yes").exits(3).says("orch up a -e shared");
    assert!(shared.state("a").is_none());

    assert_eq!(listed(&project, "all up --yes -e dev -e shared"), ["a@shared", "b@dev"]);
    assert_eq!(project.output("b", "value"), "zone-1");
    project.orch("all plan --json").ok().reports("b", "unchanged");
    project.orch("down a -e shared --yes").exits(3).says("b@dev");
}

#[test]
fn a_glob_env_comes_and_goes() {
    let project = relays(
        "
        inputs:
          value: ${{ env }}
        stacks: {a: {}}
        envs:
          prod: {}
          pr-*: {inputs: {other: small}}
          pr-big-*: {inputs: {other: big}}
        ",
    );
    assert_eq!(explained(&project, "a other -e pr-big-1"), "big");
    project.orch("all up --yes -e pr-7,pr-8").ok();
    assert_eq!(project.orch("output a value --raw -e pr-7").ok().stdout, "pr-7");
    assert!(!project.exists("stacks.lock"));
    assert_eq!(listed(&project, "list -e '*'"), ["a@prod", "a@pr-7", "a@pr-8"]);
    let destroyed = listed(&project, "all down --yes -e 'pr-*'");
    assert!(destroyed.len() == 2 && destroyed.iter().all(|stack| stack.starts_with("a@pr-")), "{destroyed:?}");
    project.orch("output a -e pr-8").ok().says("not deployed");
}

#[test]
fn an_external_stack_is_read_and_never_planned() {
    let project = relays(
        "
        stacks:
          legacy:
            external: true
            backend: {local: {path: legacy/terraform.tfstate}}
            output_retries: 0
          a:
            inputs:
              value: ${{ output('legacy.value') }}
              other: ${{ output('legacy.later', default='fallback') }}
        ",
    )
    .file("legacy/main.tf", RELAY);
    project.orch("all up --yes").exits(3).says("legacy.value").never_says("orch up legacy");
    project.bare("legacy", "apply -auto-approve -var value=old").ok();
    let before = project.read("legacy/terraform.tfstate");

    assert_eq!(listed(&project, "all up --yes"), ["a@dev"]);
    assert_eq!((project.output("a", "value"), project.output("a", "other")), (json!("old"), json!("fallback")));
    assert_eq!(project.output("legacy", "value"), "old");
    for command in ["plan legacy", "down legacy --yes", "run legacy -- state list", "build legacy"] {
        project.orch(command).exits(1).says("is external");
    }
    project.orch("all down --yes").ok();
    assert_eq!(project.read("legacy/terraform.tfstate"), before);
}

#[test]
fn a_default_stands_in_only_for_a_deployed_upstream() {
    let project = relays(
        "
        output_retries: 0
        stacks:
          a: {}
          b:
            inputs:
              value: ${{ output('a.value', default='was null') }}
              other: ${{ output('a.undeclared', default='undeclared') }}
        ",
    );
    project.orch("up b --yes").exits(3);
    project.orch("up a --yes").ok();
    project.orch("up b --yes").ok();
    assert_eq!((project.output("b", "value"), project.output("b", "other")), (json!("was null"), json!("undeclared")));
}

#[test]
fn loading_runs_no_command_and_needs_no_credentials() {
    let project = relays(
        "
        auth: [touch, ran]
        backend:
          s3:
            bucket: ${{ cmd(['touch', 'ran']) }}
            key: ${{ getenv('UNSET') }}
        inputs:
          value: ${{ file('absent.json') | fromjson }}
        stacks: {a: {}, b: {}}
        ",
    );
    let spy = project.spy();
    for command in ["check", "list", "graph"] {
        project.orch(command).ok();
    }
    assert!(!project.exists("ran") && !project.exists(".orch") && spy.calls().is_empty());
}
