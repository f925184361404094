//! The causes behind `Unrecognized remote plugin message`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use super::fixtures::{RANDOM, many};
use crate::support::Engine;

#[test]
fn a_tmpdir_that_cannot_hold_a_socket_just_works() {
    for (engine, flag) in [(Engine::Tofu1_11, ""), (Engine::Terraform1_5, "--no-attach")] {
        let project = many(1, RANDOM).engine(engine).file("a-file", "");
        let long = project.outside(&"long".repeat(30));
        fs::create_dir(&long).unwrap();
        for tmpdir in [long, project.outside("missing"), project.path("a-file")] {
            project.command(&format!("all up --yes {flag}")).env("TMPDIR", &tmpdir).run().ok();
            project.command("doctor").env("TMPDIR", &tmpdir).run().ok().says("TMPDIR is of no use");
        }
    }
}

fn fails_saying(cause: &str, damage: impl Fn(&Path)) {
    for engine in [Engine::Tofu1_11, Engine::Terraform1_5] {
        let project = many(1, RANDOM).engine(engine);
        damage(&project.own_mirror());
        project.orch("all plan").exits(1).says("random 3.9.0 cannot run").says(cause).never_says("out of memory");

        project.own_mirror();
        project.orch("all plan").ok();
    }
}

fn writable(binary: &Path) -> fs::File {
    fs::File::options().write(true).open(binary).unwrap()
}

#[test]
fn a_truncated_binary_is_named() {
    fails_saying("truncated", |binary| writable(binary).set_len(1_000_000).unwrap());
}

#[test]
fn a_binary_for_another_system_is_named() {
    fails_saying("wrong architecture: built for Windows", |binary| {
        writable(binary).write_all_at(b"MZ\0\0", 0).unwrap()
    });
}

#[test]
fn a_missing_execute_bit_is_named() {
    fails_saying("no execute bit", |binary| fs::set_permissions(binary, Permissions::from_mode(0o644)).unwrap());
}

/// The mount is made in a namespace of the command's own, which needs no privilege.
#[cfg(target_os = "linux")]
#[test]
fn a_noexec_mount_is_named() {
    let project = many(1, RANDOM);
    fs::create_dir(project.cache_dir()).unwrap();
    for command in ["all plan", "doctor"] {
        let script = format!("mount -t tmpfs -o noexec none \"$ORCH_CACHE_DIR\" && exec \"$0\" {command}");
        let run = project.program("unshare", ["-Urm", "sh", "-c", &script, env!("CARGO_BIN_EXE_orch")]).run();
        run.exits(1).says("mounted `noexec`").says("set ORCH_CACHE_DIR");
    }
}
