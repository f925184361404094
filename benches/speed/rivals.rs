//! orch, Terragrunt and the bare engine on the same estates.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::estate::{AWS, Estate, NO_PROVIDER, RANDOM, tool};
use crate::measure::{compare, run, seconds};

const TREES: [&str; 3] = ["orch", "terragrunt", "bare"];
const CACHES: [&str; 3] = [".orch", ".terragrunt-cache", ".terraform"];
const STATES: [&str; 4] = [".orch-state", "state", "terraform.tfstate", "terraform.tfstate.backup"];
const BARE_PLAN: &str = "plan -input=false";
const BARE_APPLY: &str = "apply -input=false -auto-approve";

/// A deployed estate, with the settings that make Terragrunt quickest on it.
struct Race {
    estate: Estate,
    settings: String,
}

impl Race {
    fn new(estate: Estate) -> Race {
        let mut race = Race { estate: estate.with_rivals(), settings: String::new() };
        // All three then have provider lock files, as a real repository does.
        run(race.estate.orch("lock"));
        run(race.estate.orch("all up --yes"));
        race.terragrunt("apply");
        race.estate.bare(&["init", BARE_APPLY]);

        let candidates = ["", "--parallelism 4", "--dependency-fetch-output-from-state"];
        let time = |settings: &str| seconds(|| run(race.estate.terragrunt(&format!("run --all {settings} -- plan"))));
        let times = candidates.map(|settings| (time(settings), settings));
        race.settings = times.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1.into();
        println!("Terragrunt is quickest with: run --all {}", race.settings);
        race
    }

    fn terragrunt(&self, subcommand: &str) {
        run(self.estate.terragrunt(&format!("run --all {} -- {subcommand}", self.settings)));
    }

    /// `bare` ends with the subcommand that Terragrunt runs too. `removed` names what each run starts without.
    fn run(&self, title: &str, rounds: usize, orch: &str, bare: &[&str], removed: &[&str]) {
        let subcommand = bare[bare.len() - 1].split(' ').next().unwrap();
        compare(
            title,
            rounds,
            |position| self.estate.remove(TREES[position % 3], removed),
            &[
                ("orch", &|| run(self.estate.orch(orch))),
                ("Terragrunt", &|| self.terragrunt(subcommand)),
                ("bare engine", &|| self.estate.bare(bare)),
                ("orch --no-attach", &|| run(self.estate.orch(&format!("{orch} --no-attach")))),
            ],
        );
    }
}

pub fn random_provider() {
    let race = Race::new(Estate::new(24, 6, |_| RANDOM.into()));
    race.run("No-op plan", 5, "all plan", &[BARE_PLAN], &[]);
    race.run("No-op up", 5, "all up --yes", &[BARE_APPLY], &[]);
    race.run("Plan in a fresh clone, with a warm store", 5, "all plan", &["init", BARE_PLAN], &CACHES);
    race.run("First up", 5, "all up --yes", &["init", BARE_APPLY], &[&CACHES[..], &STATES].concat());

    for path in ["orch/stacks/s0/main.tf", "terragrunt/s0/main.tf", "bare/s0/main.tf"] {
        race.estate.write(path, &race.estate.read(path).replace("byte_length = 8", "byte_length = 9"));
    }
    race.run("Plan where one root output changes (only orch follows it downstream)", 5, "all plan", &[BARE_PLAN], &[]);
}

pub fn no_provider() {
    Race::new(Estate::new(24, 6, |_| NO_PROVIDER.into())).run(
        "No-op plan, no provider",
        9,
        "all plan",
        &[BARE_PLAN],
        &[],
    );
}

struct Moto(Child);

impl Drop for Moto {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn aws_provider() {
    let mut estate = Estate::new(4, 2, |_| AWS.into());
    let mut server = estate.command(tool("moto/bin/moto_server"), "", "-H 127.0.0.1 -p 0");
    let mut moto = Moto(server.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(moto.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let url = lines.find_map(|line| Some(line.split_once("Running on ")?.1.trim().to_owned())).unwrap();
    std::thread::spawn(move || lines.count());

    // As a proxy too, so that no request can leave the machine.
    estate.environment.extend(["AWS_ENDPOINT_URL", "HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, url.clone())));
    estate.environment.extend(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "test".into())));
    estate.environment.push(("AWS_REGION", "eu-west-1".into()));
    Race::new(estate).run("No-op plan, AWS provider", 3, "all plan", &[BARE_PLAN], &[]);
}

/// Four chains of four stacks. Each wave has one stack that takes three seconds, in another chain each time.
pub fn uneven_durations() {
    let slow = "resource \"terraform_data\" \"slow\" {\n  provisioner \"local-exec\" { command = \"sleep 3\" }\n}\n";
    let estate =
        Estate::new(16, 4, |stack| format!("{NO_PROVIDER}{}", if stack % 5 == 0 { slow } else { "" })).with_rivals();
    compare(
        "First up, uneven durations",
        3,
        |_| estate.remove("", &STATES),
        &[
            ("orch --eager", &|| run(estate.orch("all up --yes --eager"))),
            ("orch, in waves", &|| run(estate.orch("all up --yes"))),
            ("Terragrunt", &|| run(estate.terragrunt("run --all -- apply"))),
        ],
    );
}

pub fn graph() {
    let estate = Estate::new(10_000, 1_000, |_| NO_PROVIDER.into()).with_rivals();
    compare(
        "Graph of 10,000 stacks",
        3,
        |_| {},
        &[
            ("orch", &|| run(estate.orch("graph --json"))),
            ("Terragrunt", &|| run(estate.terragrunt("find --dependencies --json"))),
        ],
    );
}
