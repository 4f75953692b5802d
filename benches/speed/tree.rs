//! `evenkeel tree`: one render, which `--watch` repeats, and the binary against the mock API server.

use anyhow::Result;
use clap::Parser;
use evenkeel::cli::tree::{self, TreeDisplayArgs};
use serde_json::json;

use crate::{
    BenchmarkConfig,
    controller::{
        api_server::ApiServer,
        replica::{find_free_address, write_kubeconfig},
    },
    measure::{measure_median, time_command},
    model::Model,
    synthetic::{ConstraintMix, SyntheticCluster},
    table::Row,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    display_args: TreeDisplayArgs,
}

pub fn run(config: BenchmarkConfig) -> Result<Vec<Row>> {
    let mut model = Model::new_converged(SyntheticCluster::generate(config.seed, config.size, ConstraintMix::Mixed))?;
    let mut rows = Vec::new();
    for line in ["tree", "tree --users -o wide", "tree --users -o json"] {
        let (Flags { display_args }, mut lines) = (Flags::try_parse_from(line.split(' '))?, 0);
        let elapsed = measure_median(config.sample_duration, || {
            let mut rendered = Ok(String::new());
            let elapsed =
                model.time_after_pod_change(|snapshot| rendered = tree::render_tree(snapshot, &display_args, drop));
            lines = rendered?.lines().count();
            elapsed
        })?;
        rows.extend([
            Row::time(&format!("{line}: plan and draw"), elapsed),
            Row::count(&format!("{line}: lines"), lines),
        ]);
    }

    let (dir, (server, _runtime)) = (tempfile::tempdir()?, ApiServer::start(model.synthetic, find_free_address()?)?);
    let kubeconfig = write_kubeconfig(&dir, "api-server", json!({"server": format!("http://{}", server.address)}))?;
    rows.push(Row::time("the binary, from start to exit", time_command(&["tree", "--kubeconfig"], &[&kubeconfig])?));
    rows.push(Row::time("  of which the stand-in API server wrote lists", server.lock_state().list_duration));
    Ok(rows)
}
