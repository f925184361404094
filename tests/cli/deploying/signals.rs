//! Interrupts, kills and a reader that goes away.

use std::time::Duration;

use super::fixtures::{Gate, PLAIN, is_alive, resources};
use crate::support::{Engine, Fault, HttpBackend, Project, Running, Signal, wait_until};

fn gated(engine: Engine) -> (Project, HttpBackend) {
    let http = HttpBackend::start();
    let project = Project::new("stacks: {a: {}, b: {after: [a]}}").engine(engine).yaml(&http.yaml());
    (project.stack("a", Gate::MODULE).stack("b", PLAIN), http)
}

#[track_caller]
fn assert_stopped_cleanly(project: &Project, http: &HttpBackend) {
    assert!(resources(&http.state("dev/a").unwrap()).contains(&"first".into()));
    assert!(http.lock_holder("dev/a").is_none() && http.state("dev/b").is_none());
    Gate(project).open();
    project.orch("all up --yes").ok();
    assert_eq!(Gate(project).creations(), 1);
}

#[test]
fn a_signal_saves_state_unlocks_starts_nothing_more_and_sets_the_exit_code() {
    let signals = [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129), (Signal::INT, 130)];
    for (engine, (signal, code)) in Engine::ALL.into_iter().zip(signals) {
        let (project, http) = gated(engine);
        let mut running = project.spawn("all up --yes --json");
        Gate(&project).await_arrival();
        // The engine must be waited for, however slow its backend.
        http.fault("POST dev/a", Fault::delay(Duration::from_secs(1)).times(1));
        let run = running.signal(signal).wait().exits(code).reports("a", "interrupted").reports("b", "skipped");
        assert_eq!(run.json()["exit_code"], code);
        assert_stopped_cleanly(&project, &http);
    }
}

/// An apply that counts its interrupts in `home/interrupts`, and ends when the gate opens.
fn stubborn() -> Project {
    let project = Project::new("stacks: {a: {}}").stack("a", PLAIN);
    project.spy().before(
        r#"if [ $subcommand = apply ]; then
          trap 'echo >>$HOME/interrupts' INT TERM
          touch $HOME/reached
          until [ -e $HOME/open ] || [ ! -d $HOME ]; do sleep 0.05; done
          exit 1
        fi"#,
    );
    project
}

fn interrupts(project: &Project) -> usize {
    std::fs::read_to_string(project.outside("home/interrupts")).unwrap_or_default().len()
}

/// Long enough for a signal that should not be sent to have arrived.
fn linger(running: &mut Running) {
    std::thread::sleep(Duration::from_millis(600));
    assert!(running.is_running());
}

#[test]
fn the_engine_gets_one_interrupt_whatever_a_ci_system_sends() {
    let project = stubborn();
    let mut running = project.spawn("all up --yes");
    Gate(&project).await_arrival();
    running.signal(Signal::INT).expect("waiting for the running engines");
    for signal in [Signal::TERM, Signal::INT] {
        linger(running.signal(signal));
    }
    Gate(&project).open();
    running.wait().exits(130);
    assert_eq!(interrupts(&project), 1);
}

#[test]
fn further_ctrl_cs_at_a_terminal_escalate_with_a_warning_and_sigterm_does_not() {
    let project = stubborn();
    let mut running = project.terminal("all up --yes");
    Gate(&project).await_arrival();
    running.send("\x03").expect("a further Ctrl-C");
    wait_until("the interrupt arrives", || interrupts(&project) > 0);
    linger(running.signal(Signal::TERM));
    assert_eq!(interrupts(&project), 1);

    running.send("\x03").expect("interrupting the engines again");
    wait_until("the second interrupt arrives", || interrupts(&project) == 2);
    linger(&mut running);
    running.send("\x03").expect("killing the engines").wait().exits(130).says("orch unlock a");
}

#[test]
fn ctrl_c_at_a_terminal_stops_a_real_engine_cleanly() {
    let (project, http) = gated(Engine::default());
    let mut running = project.terminal("all up --yes");
    Gate(&project).await_arrival();
    running.send("\x03").wait().exits(130).says("1 interrupted");
    assert!(!project.read(".orch/logs/dev/a.log").contains("Two interrupts"));
    assert_stopped_cleanly(&project, &http);
}

#[test]
fn ctrl_c_at_the_question_approves_nothing() {
    let (project, http) = gated(Engine::default());
    project.terminal("all up").expect("Type yes").send("\x03").wait().exits(130);
    assert_eq!(http.count("POST *"), 0);
}

#[test]
fn a_closed_stdout_stops_the_run_cleanly() {
    let (project, http) = gated(Engine::default());
    let (reader, writer) = std::io::pipe().unwrap();
    let mut running = project.command("all up --yes").stdout(writer).spawn();
    Gate(&project).await_arrival();
    drop(reader);
    running.wait().exits(141);
    assert_stopped_cleanly(&project, &http);
}

#[test]
fn engines_save_state_and_unlock_when_orch_is_killed() {
    for engine in Engine::ALL {
        let (project, http) = gated(engine);
        let spy = project.spy();
        let mut running = project.spawn("all up --yes");
        Gate(&project).await_arrival();
        running.signal(Signal::KILL).wait();

        wait_until("the engine has ended", || !is_alive(spy.calls_to("apply")[0].pid));
        wait_until("the inputs and plans are gone", || std::fs::read_dir(project.outside("tmp")).unwrap().count() == 0);
        assert_stopped_cleanly(&project, &http);
    }
}

#[test]
fn a_saved_plan_goes_on_after_orch_was_killed() {
    let project = Project::new("stacks: {a: {}, b: {after: [a]}}").stack("a", PLAIN).stack("b", Gate::MODULE);
    let key = project.orch("ci key").ok().stdout;
    let project = project.env("ORCH_PLAN_KEY", key);
    project.orch("all plan --out review").ok();
    let mut killed = project.spawn("all up --plan review");
    Gate(&project).await_arrival();
    killed.signal(Signal::KILL).wait();

    Gate(&project).open();
    let run = project.orch("all up --plan review --json").ok();
    assert_eq!(run.stack("a")["reason"], "applied by an earlier run");
    assert_eq!(Gate(&project).creations(), 1);
    assert!(project.exists("review/progress.json.age") && !project.exists("review/progress.notes"));
}

#[test]
fn a_run_waits_for_the_engine_that_a_killed_run_left_behind() {
    let project = stubborn();
    let mut killed = project.spawn("all up --yes");
    Gate(&project).await_arrival();
    killed.signal(Signal::KILL).wait();

    let mut next = project.spawn("all plan");
    next.expect("that a killed run left saving its state");
    Gate(&project).open();
    next.wait().ok();
    assert_eq!(interrupts(&project), 1);
}
