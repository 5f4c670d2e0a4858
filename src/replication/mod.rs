//! Keeping a segment's copies equal.
//!
//! The primary gives each batch its offsets, then writes it locally and streams it to the followers
//! at once. The **commit point** is the highest end that an ack quorum, the primary among them, holds
//! durably. Only what lies below it is acknowledged or read. No follower is ever promoted. Any fault
//! ends the segment: its copies are **fenced**, the control plane records a **seal**, and a successor
//! takes the writes.
//!
//! This file only puts the parts together. Each part owns its state, and is given the parts that it uses.
//!
//! | Job | Files |
//! |---|---|
//! | A produce | [`forward`] → [`primaries`] → [`primary`] → [`follower`] |
//! | A read | [`reads`], or [`searches`] for one key |
//! | Ending a segment | [`roll`] and [`leave`] when all is well, [`fencing`] and [`relinquish`] after a fault |
//! | Sealed copies | [`settling`], [`repair`], [`scrub`] and [`deletion`] |
//! | How this node is | [`health`] and [`report`] |
//!
//! All of them reach the disk through [`copies`], which alone may change a copy.

mod copies;
mod deletion;
pub(crate) mod fencing;
mod follower;
mod forward;
mod health;
mod leave;
mod pace;
mod part;
mod primaries;
mod primary;
mod reads;
mod refusal;
pub(crate) mod relinquish;
pub(crate) mod repair;
pub(crate) mod report;
pub(crate) mod roll;
mod scrub;
mod searches;
mod settling;

use std::sync::Arc;

use waxwing_storage::{self as storage, Store};

use self::copies::Copies;
pub(crate) use self::forward::Forwarder;
use self::health::{Announcer, Checkup};
pub(crate) use self::pace::Pace;
pub(crate) use self::part::{Ack, KeyCondition, Link, Part, Precondition, ProduceReply, Rejected};
use self::primaries::Primaries;
#[cfg(feature = "kafka")]
pub(crate) use self::primary::Handle;
pub(crate) use self::primary::fetch_table;
pub(crate) use self::reads::{QuorumCheck, ReadActive, Reads};
pub(crate) use self::refusal::Refusal;
pub(crate) use self::searches::SearchActive;
use self::settling::Settler;
use crate::control::Control;

pub(crate) struct Replication {
    pub control: Arc<Control>,
    pub copies: Arc<Copies>,
    pub primaries: Arc<Primaries>,
    pub forwarder: Forwarder,
    pub reads: Reads,
    pub checkup: Arc<Checkup>,
    announcer: Arc<Announcer>,
}

impl Replication {
    /// The node starts to watch its health at once, and answers for its copies once it [serves](Self::serve).
    pub fn new(control: Arc<Control>, store: Store) -> Arc<Self> {
        let copies = Copies::new(control.clone(), store);
        let primaries = Primaries::new(control.clone(), copies.clone());
        let forwarder = Forwarder::new(control.clone(), primaries.clone());
        let reads = Reads::new(control.clone(), copies.clone(), primaries.clone());
        let announcer = Announcer::new(control.clone(), copies.clone());
        let checkup = Checkup::start(control.clone(), copies.clone(), announcer.clone());
        Arc::new(Self { control, copies, primaries, forwarder, reads, checkup, announcer })
    }

    /// Starts answering for this node's copies. The node must have applied its own boot, so that its
    /// metadata is no older than anything on its disk.
    pub async fn serve(&self) -> Result<(), storage::Error> {
        let Self { control, copies, primaries, .. } = self;
        copies.account_for_unsealed().await?;

        control.tasks.spawn(copies.clone().follow_format());

        self.forwarder.serve();
        self.reads.serve();
        self.reads.serve_searches();
        follower::serve(control, copies);
        primaries.serve();
        primary::serve_producer_tables(control, copies);
        leave::serve(control);
        fencing::serve(control, copies);
        repair::serve(control, copies);
        let settler = Settler::start(control.clone(), copies.clone());
        report::serve(control, &settler, primaries);
        control.tasks.spawn(deletion::delete_as_ordered(control.clone(), copies.clone()));
        control.tasks.spawn(scrub::scrub_for_ever(control.clone(), copies.clone()));
        self.announcer.start();
        Ok(())
    }

    /// Takes no new copies from now on, and rolls each segment led here that can go elsewhere.
    pub async fn step_down(&self) {
        self.announcer.announce_stop();
        leave::roll_away(&self.control, &self.primaries).await;
    }
}
