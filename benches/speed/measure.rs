//! Times and weighs commands.

use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const MB: u64 = 1 << 20;

/// `ORCH_BENCH_ROUNDS` overrides how often each contender runs.
fn rounds(usual: usize) -> usize {
    std::env::var("ORCH_BENCH_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

fn attend(mut command: Command, watch: impl FnOnce(&mut Child)) {
    let mut errors = tempfile::tempfile().unwrap();
    let mut child = command.stdout(Stdio::null()).stderr(errors.try_clone().unwrap()).spawn().unwrap();
    watch(&mut child);
    if !child.wait().unwrap().success() {
        let mut said = String::new();
        errors.rewind().and_then(|()| errors.read_to_string(&mut said)).unwrap();
        panic!("{command:?} failed:\n{said}");
    }
}

/// A command that fails ends the benchmark, since its time would mean nothing.
pub fn run(command: Command) {
    attend(command, |_| {});
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The most resident memory that this process's descendants hold together during `work`, in MB.
pub fn peak_memory(work: impl FnOnce() + Send) -> u64 {
    let (mut system, own, mut peak) = (System::new().unwrap(), sysinfo::get_current_pid().unwrap(), 0);
    let details = ProcessRefreshKind::nothing().with_memory().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let earlier: Vec<Pid> = system.processes().keys().copied().collect();
    std::thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
            let is_ours =
                |pid: Pid| std::iter::successors(Some(pid), |pid| system.process(*pid)?.parent()).any(|pid| pid == own);
            let ours = system.processes().iter().filter(|(pid, _)| !earlier.contains(pid) && is_ours(**pid));
            peak = peak.max(ours.map(|(_, process)| process.memory()).sum());
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    peak / MB
}

/// What one process used, without its children.
#[derive(Default)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub megabytes: u64,
    pub open_files: usize,
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Usage { seconds, cpu_seconds, megabytes, open_files } = self;
        write!(f, "{seconds:.1} s; orch itself {cpu_seconds:.2} s of CPU, {megabytes} MB, {open_files} open files")
    }
}

pub fn own_usage(command: Command) -> Usage {
    let (mut system, mut usage) = (System::new().unwrap(), Usage::default());
    let watch = |child: &mut Child| {
        let (pid, details) =
            (Pid::from_u32(child.id()), ProcessRefreshKind::nothing().with_memory().with_cpu().without_tasks());
        while child.try_wait().unwrap().is_none() {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);
            if let Some(process) = system.process(pid) {
                usage.megabytes = usage.megabytes.max(process.memory() / MB);
                usage.cpu_seconds = usage.cpu_seconds.max(process.accumulated_cpu_time() as f64 / 1000.0);
                usage.open_files = usage.open_files.max(process.open_files().unwrap_or(0));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let seconds = seconds(|| attend(command, watch));
    Usage { seconds, ..usage }
}

pub type Contender<'a> = (&'a str, &'a (dyn Fn() + Sync));

/// A median, with the least and the most.
fn spread(mut samples: Vec<f64>) -> String {
    samples.sort_by(f64::total_cmp);
    format!("{:.3} ({:.3} to {:.3})", samples[samples.len() / 2], samples[0], samples[samples.len() - 1])
}

/// Runs the contenders in turn, each after `reset` with its position, and prints the first one's ratio to the others.
/// Memory is sampled in a round of its own, which also warms the caches.
pub fn compare(title: &str, usual_rounds: usize, reset: impl Fn(usize), contenders: &[Contender]) {
    let weigh = |(position, (_, work)): (usize, &Contender)| {
        reset(position);
        peak_memory(work)
    };
    let peaks: Vec<u64> = contenders.iter().enumerate().map(weigh).collect();
    let mut times = vec![Vec::new(); contenders.len()];
    for round in 0..rounds(usual_rounds) {
        for position in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            reset(position);
            times[position].push(seconds(contenders[position].1));
        }
    }
    println!("{title}");
    for (position, (name, _)) in contenders.iter().enumerate() {
        let ratios = times[0].iter().zip(&times[position]).map(|(first, own)| first / own).collect();
        let ratio =
            if position == 0 { String::new() } else { format!("  {} takes {} of it", contenders[0].0, spread(ratios)) };
        println!("  {name:18} {} s  {:>5} MB{ratio}", spread(times[position].clone()), peaks[position]);
    }
}
