//! What a node does with a request, once it is no longer HTTP.
//!
//! Any node serves any request. The [range log](crate::range_log) below knows only ranges and offsets.
//! This layer adds names, keys, cursors and groups, and puts every failure into words for the caller.
//!
//! [`Broker`] only holds the parts together. Each part owns its state, and is given the parts that it uses.

mod budget;
mod catalog;
mod checkpoints;
mod cluster;
mod conditions;
mod cursor;
mod delivery;
mod describe;
mod errors;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gauges;
mod groups;
mod history;
mod key_space;
mod last_survey;
mod page;
mod produce;
mod producers;
mod ranges;
mod read;
mod readiness;
mod start;
mod summaries;
mod tokens;
mod tombstones;
mod topic_gauges;
mod topics;
mod usage;

use std::sync::Arc;

use tokio::sync::watch;

pub(crate) use self::budget::{Permit, SMALL_BYTES, Shortages};
use self::catalog::Catalog;
#[cfg(feature = "kafka")]
pub(crate) use self::catalog::Freshness;
use self::checkpoints::Checkpoints;
use self::cluster::ClusterAdmin;
use self::conditions::Conditions;
use self::describe::Describer;
use self::gauges::Gauges;
pub(crate) use self::groups::Destination;
use self::groups::Groups;
pub(crate) use self::page::FramePage;
use self::produce::Writes;
use self::ranges::Ranges;
pub(crate) use self::read::Audience;
use self::read::Pager;
use self::start::Starts;
use self::summaries::Summaries;
pub(crate) use self::tokens::Grant;
use self::tokens::Tokens;
pub(crate) use self::topics::SegmentQuery;
use self::topics::Topics;
use crate::Config;
use crate::api::Error;
use crate::env::Env;
use crate::range_log::RangeLog;
use crate::replication::Replication;

/// Clones share its state.
#[derive(Clone)]
pub(crate) struct Broker {
    pub writes: Arc<Writes>,
    pub pages: Arc<Pager>,
    pub starts: Starts,
    pub groups: Groups,
    pub topics: Topics,
    pub summaries: Summaries,
    pub ranges: Ranges,
    pub checkpoints: Checkpoints,
    pub cluster: ClusterAdmin,
    pub tokens: Tokens,
    pub gauges: Gauges,
    pub catalog: Catalog,
    #[cfg(any(test, feature = "kafka"))]
    pub log: RangeLog,
    #[cfg(any(test, feature = "kafka"))]
    pub replication: Arc<Replication>,
}

impl Broker {
    /// `serving` turns true once the node has joined its cluster.
    pub fn new(replication: Arc<Replication>, serving: watch::Receiver<bool>) -> Self {
        usage::serve(&replication);
        let log = RangeLog::new(&replication);
        let catalog = Catalog::new(replication.control.clone(), serving);
        let describer = Describer::new(replication.control.clone(), log.clone());
        let starts = Starts::new(catalog.clone(), log.clone());
        let pages = Arc::new(Pager::new(catalog.clone(), log.clone(), starts.clone()));
        let conditions = Conditions::new(catalog.clone(), starts.clone(), pages.clone());
        let writes = Arc::new(Writes::new(catalog.clone(), log.clone(), conditions));
        Self {
            groups: Groups::new(catalog.clone(), pages.clone(), starts.clone(), describer.clone()),
            topics: Topics::new(catalog.clone(), describer.clone()),
            summaries: Summaries::new(catalog.clone(), describer.clone()),
            ranges: Ranges::new(catalog.clone(), describer.clone()),
            checkpoints: Checkpoints::new(catalog.clone()),
            cluster: ClusterAdmin::new(catalog.clone(), replication.clone()),
            tokens: Tokens::new(catalog.clone()),
            gauges: Gauges::serve(catalog.clone(), replication.clone(), writes.clone(), describer),
            writes,
            pages,
            starts,
            catalog,
            #[cfg(any(test, feature = "kafka"))]
            log,
            #[cfg(any(test, feature = "kafka"))]
            replication,
        }
    }

    /// An error says why a load balancer should send this node nothing.
    pub fn readiness(&self) -> Result<(), Error> {
        readiness::check(&self.catalog)
    }

    #[cfg(test)]
    pub fn is_serving(&self) -> bool {
        self.catalog.is_serving()
    }

    pub fn config(&self) -> &Config {
        &self.catalog.control.config
    }

    pub fn env(&self) -> &Env {
        &self.catalog.control.env
    }
}
