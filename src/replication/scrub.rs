//! Reading every settled copy back, slowly and for ever, so that rot is found while another copy is sound.

use std::sync::Arc;

use tokio::time::sleep;
use waxwing_storage::SegmentId;

use super::copies::Copies;
use super::pace::Pace;
use crate::control::Control;

/// What opening a copy counts as, so that the scrub is paced on tiny segments too.
const OPEN_BYTES: u64 = 64 << 10;

/// The store marks a copy that fails as damaged, and the node's next report shows that.
pub(super) async fn scrub_for_ever(control: Arc<Control>, copies: Arc<Copies>) {
    let pace = Pace::new(control.config.scrub_rate);
    loop {
        let mut next = SegmentId(0);
        while let Some(segment) = copies.next_settled(next) {
            next = SegmentId(segment.0 + 1);
            let seal = control.metadata().segment(segment).and_then(|segment| segment.seal());
            let Some(seal) = seal else { continue };
            if let Err(error) = copies.scrub(segment, seal, |bytes| pace.spend(bytes)).await {
                tracing::debug!(%segment, %error, "a copy did not pass the scrub");
            }
            pace.spend(OPEN_BYTES).await;
        }
        sleep(control.config.scrub_interval).await;
    }
}
