//! The command line.

mod answer_source;
mod artifacts;
mod cleanup;
mod cluster_watcher;
mod dashboard;
mod evictions;
pub mod files;
mod import_yarn;
mod installation;
mod invocation;
mod list;
mod output;
mod pause;
mod plan;
mod plan_time;
mod published;
mod runtime;
mod scope;
mod simulate;
mod source;
mod terminal;
mod trace;
pub mod tree;
mod usage;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::{installation::InstallationArgs, runtime::block_on};

/// Hierarchical queues for Kubernetes: guaranteed capacity, lent when idle and reclaimed by preemption.
#[derive(Parser)]
#[command(name = "evenkeel", version)]
enum Command {
    /// Run the controller and its webhook
    Run(crate::controller::Arguments),
    /// Show what the controller would do now, or what applying files would change
    Plan(plan::Arguments),
    /// Show the queues of each partition, with their guaranteed, used, borrowed and pending resources
    Tree(tree::Arguments),
    /// Explain why a pod is pending, whether it can be evicted, or why it was evicted
    Why(why::Arguments),
    /// Report the resource-hours that were used, borrowed and lost to eviction
    Usage(usage::Arguments),
    /// List applications, with their user, state, requests, position in the queue and reason
    List(list::Arguments),
    /// List the pods that were evicted in the last 30 days, and why
    Evictions(evictions::Arguments),
    /// Serve a read-only dashboard of queues, pending pods, evictions and nodes on 127.0.0.1
    Dashboard(dashboard::Arguments),
    /// Replay a trace of jobs on a queue tree, and report utilization, waits, evictions and lost work
    Simulate(simulate::Arguments),
    /// Print the Jobs and pods of the cluster as a CSV trace for `simulate`
    Trace(trace::Arguments),
    /// Stop all evictions, overriding the settings of every Queue
    Pause(pause::Arguments),
    /// Resume evictions and gating after `pause`
    Resume(InstallationArgs),
    /// Remove the scheduling gates, node holds, eviction notices and stand-in pods of a stopped controller
    Cleanup(cleanup::Arguments),
    /// Convert a YARN CapacityScheduler configuration to Queues and Partitions
    ImportYarn(import_yarn::Arguments),
    /// Print a shell completion script
    Completion(invocation::Completion),
}

pub fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    terminal::print_diagnostic("error", format_args!("{error:#}"));
    if let Some(advice) = crate::client::get_error_hint(&error) {
        terminal::print_diagnostic("hint", advice);
    }
    if error.is::<plan::WouldEvict>() { plan::WouldEvict::EXIT_CODE.into() } else { ExitCode::FAILURE }
}

fn run() -> Result<()> {
    if invocation::is_kubectl_completer() {
        return invocation::complete_for_kubectl();
    }
    match invocation::parse() {
        Command::Run(arguments) => crate::controller::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Tree(arguments) => tree::run(arguments),
        Command::Why(arguments) => why::run(arguments),
        Command::Usage(arguments) => usage::run(arguments),
        Command::List(arguments) => list::run(arguments),
        Command::Evictions(arguments) => evictions::run(arguments),
        Command::Dashboard(arguments) => dashboard::run(arguments),
        Command::Simulate(arguments) => simulate::run(arguments),
        Command::Trace(arguments) => trace::run(arguments),
        Command::Pause(arguments) => block_on(pause::pause(arguments)),
        Command::Resume(target) => block_on(pause::resume(target)),
        Command::Cleanup(arguments) => block_on(cleanup::run(arguments)),
        Command::ImportYarn(arguments) => import_yarn::run(arguments),
        Command::Completion(arguments) => invocation::print_completion_script(arguments),
    }
}
