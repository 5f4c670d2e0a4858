//! How long a refused request waits before it looks at the metadata again.

use std::time::Duration;

use crate::control::Control;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Waits for a layout later than the one that the request was routed by, or else for [`RETRY_PAUSE`].
pub(crate) async fn pause(control: &Control, routed_by: u64) {
    control.wait_for_layout_after(routed_by, RETRY_PAUSE).await;
}
