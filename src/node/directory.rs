//! Opening a node's data directory, and saying why one cannot be used.

use std::io;

use waxwing_raft::{Consensus, DiskId, OpenError};
use waxwing_storage::disk::Disk;
use waxwing_storage::{self as storage, Store};

use super::StartError;
use crate::control::Identity;
use crate::env::Env;
use crate::{Config, recovery};

/// Recovers a directory, having first formatted it if it has never been in a cluster.
pub(super) async fn open_directory(config: &Config, env: &Env) -> io::Result<(Identity, Store)> {
    let disk = env.disk.clone();
    let found = env.executor.run(move || read_identity(&*disk)).await?;
    let identity = match found {
        Some(identity) if identity.name == config.name => identity,
        Some(Identity { cluster: Some(_), name, .. }) => {
            return Err(io::Error::other(format!("it belongs to node {name}, not {}", config.name)));
        }
        _ => Identity::blank(config.name.clone(), DiskId(env.random())),
    };
    let options = storage::Options { journal_bytes: config.journal_bytes, salt: identity.disk.0 };
    if identity.cluster.is_none() {
        Consensus::format(env.disk.clone(), &env.executor).await?;
        let disk = env.disk.clone();
        let identity = identity.clone();
        env.executor.run(move || Store::format(disk.clone(), options).and_then(|()| identity.write(&*disk))).await?;
    }
    let disk = env.disk.clone();
    let executor = env.executor.clone();
    let store = env.executor.run(move || Store::open(disk, executor, options)).await?;
    Ok((identity, store))
}

fn read_identity(disk: &dyn Disk) -> io::Result<Option<Identity>> {
    let Some(identity) = Identity::read(disk)? else { return Ok(None) };
    if recovery::unfinished(disk, &identity)?.is_some() {
        return Err(io::Error::other("its recovery was interrupted; run `waxwing recover` on it again, with --yes"));
    }
    Ok(Some(identity))
}

pub(super) fn unusable(config: &Config, error: impl std::fmt::Display) -> StartError {
    StartError(format!("cannot use the data directory {}: {error}", config.data_dir.display()))
}

pub(super) fn no_raft_state(config: &Config, error: OpenError) -> StartError {
    match error {
        OpenError::Io(error) => unusable(config, error),
        lost => StartError(format!(
            "{lost}. Node {name} could break a promise that it made, so it will not vote again. Its segments are untouched. \
             Run `waxwing cluster remove {name}`, move {dir} aside, and start the node again with an empty directory",
            name = config.name,
            dir = config.data_dir.display(),
        )),
    }
}
