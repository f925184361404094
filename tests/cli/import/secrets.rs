//! An import runs nothing, writes down no secret, and makes no placeholder appliable.

use serde_json::json;

use super::{assert_holds, recorder};
use crate::support::Project;

#[test]
fn what_may_be_secret_stays_an_expression_and_is_read_at_run_time() {
    let config = r#"
        locals {
          ignored = read_terragrunt_config("../machine.hcl")
          vault   = yamldecode(sops_decrypt_file("vault.enc"))
        }
        generate "login" {
          path      = "login.tf"
          if_exists = "overwrite"
          contents  = "locals {\n  login = \"admin:${local.vault.word}\"\n}\n"
        }
        inputs = merge(jsondecode(read_tfvars_file("../absent.tfvars")), {
          variable = get_env("WORD")
          command  = run_cmd("--terragrunt-quiet", "./tell")
          data     = jsondecode(file("../data.json")).word
          ignored  = local.ignored.locals.word
          sops     = local.vault.word
        })"#;
    let names = ["variable", "command", "data", "ignored", "sops", "later"].map(|name| (name, ""));
    let project = Project::empty()
        .file("app/terragrunt.hcl", config)
        .file("app/main.tf", &recorder(&names))
        .env("WORD", "hush-1");
    let project =
        project.script("app/tell", "#!/bin/sh\ntouch ran; echo hush-2\n").file("data.json", r#"{"word": "hush-3"}"#);
    let project = project.file("machine.hcl", "locals {\n  word = \"hush-4\"\n}\n").file(".gitignore", "machine.hcl\n");
    let project = project.script("../bin/sops", "#!/bin/sh\ncat \"$2\"\n").file("app/vault.enc", "word: hush-5\n");
    project.program("git", "init -q").run().ok();
    let listing = || project.program("git", "status --porcelain --ignored -uall").run().ok().stdout;
    let before = listing();

    project.orch("import terragrunt").ok().says("1 of 1 unit converted").never_says("hush");
    assert!(!project.read("stacks.yaml").contains("hush"));
    assert_eq!(listing().replace("?? stacks.yaml\n", ""), before);

    project.orch("plan app").exits(1).says("absent.tfvars");
    project.write("absent.tfvars", "later = \"hush-6\"\nvariable = \"weaker\"\n");
    project.orch("up app --yes").ok().never_says("hush-5");
    let state: serde_json::Value = serde_json::from_str(&project.read("app/terraform.tfstate")).unwrap();
    let seen = json!({"variable": "hush-1", "command": "hush-2", "data": "hush-3", "ignored": "hush-4", "sops": "hush-5", "later": "hush-6"});
    assert_eq!(state["outputs"]["seen"]["value"], seen);
    assert!(project.exists("app/ran"));
}

#[test]
fn a_placeholder_for_an_output_becomes_a_mock() {
    let config = r#"
        dependency "vpc" {
          config_path = "../vpc"
        }
        inputs = {
          a = try(dependency.vpc.outputs.id, "vpc-a1")
          b = try(dependency.vpc.outputs.seen.a, "mock-b")
          c = lookup(dependency.vpc.outputs, "id", "vpc-c3")
          d = can(dependency.vpc.outputs.id) ? dependency.vpc.outputs.id : "fake-d"
          e = coalesce(dependency.vpc.outputs.id, "dummy-e")
          f = try(dependency.vpc.outputs.optional, [])
          h = try(dependency.vpc.outputs.id, 123456789012)
          g = try(upper(dependency.vpc.outputs.id), "MOCK-G")
        }"#;
    let module = recorder(&["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| (name, "default = 1")));
    let project = Project::empty().file("app/terragrunt.hcl", config).file("vpc/terragrunt.hcl", "");
    let project = project.file("app/main.tf", &module).file("vpc/main.tf", &module);
    project.orch("import terragrunt").ok().says("became a `mock=`");
    let expected = [
        "a: ${{ output('vpc.id', mock='vpc-a1') }}",
        "output('vpc.seen', mock={'a': 'mock-b'}).a",
        "c: ${{ output('vpc.id', mock='vpc-c3') }}",
        "d: ${{ output('vpc.id', mock='fake-d') }}",
        "e: ${{ output('vpc.id', mock='dummy-e') }}",
        "f: ${{ output('vpc.optional', default=[]) }}",
        "g: ${{ upper(output('vpc.id')) }}",
        "h: ${{ output('vpc.id', mock=123456789012) }}",
    ];
    assert_holds(&project.read("stacks.yaml"), &expected);
    project.orch("up app --yes").exits(3).says("vpc.id");
}
