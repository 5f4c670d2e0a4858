//! Whether this node should be sent requests, and what is wrong with each node, in words for the operator.

use std::time::Duration;

use waxwing_raft::{DiskId, Metadata, Segment};

use super::catalog::Catalog;
use super::errors::has_working_primary;
use crate::api::{Code, Error};
use crate::clock;
use crate::control::Control;
use crate::peer::Pulse;

/// An error says why a load balancer should send this node nothing.
pub(super) fn check(catalog: &Catalog) -> Result<(), Error> {
    let control = &catalog.control;
    let not_ready = |why: &str| Err(Error::new(Code::NotReady, why));
    if !catalog.is_serving() {
        return not_ready("this node cannot serve yet: it waits to hear from its cluster");
    }
    if let Some(sickness) = control.liveness.sickness() {
        return not_ready(&format!("this node is sick: {sickness}"));
    }
    if control.clock.trusted().is_none() {
        return not_ready(clock::DISPUTED);
    }
    if control.majority_works() {
        return Ok(());
    }
    if control.liveness.now().len() <= 1 {
        return not_ready("this node is cut off: no other node answers it");
    }
    // Active segments take writes without the control plane.
    let metadata = control.metadata();
    if metadata.unsealed().any(|segment| is_writable(control, &metadata, segment)) {
        return Ok(());
    }
    not_ready("too few of the other nodes are working for any write to succeed")
}

fn is_writable(control: &Control, metadata: &Metadata, segment: &Segment) -> bool {
    let working = segment.replicas.iter().filter(|disk| control.liveness.is_working(**disk)).count();
    has_working_primary(control, metadata, segment) && working >= segment.ack_quorum
}

/// What is wrong with a member, as far as this node can tell.
pub(super) fn troubles_of(control: &Control, metadata: &Metadata, disk: DiskId) -> Vec<String> {
    let vitals = control.liveness.now().get(&disk).cloned();
    let pulse = control.liveness.pulse_of(disk);
    let mut troubles = Vec::new();
    match (&vitals, control.peers.dial_failure(disk)) {
        (Some(vitals), _) if vitals.is_full => troubles.push("its disk is full".to_owned()),
        (Some(_), _) => {}
        (None, _) if pulse.is_some() => troubles.push("it is starting, and does not serve yet".into()),
        (None, Some(cause)) => troubles.push(format!("it cannot be reached: {cause}")),
        (None, None) => troubles.push("it does not answer".into()),
    }
    let Some(pulse) = pulse else { return troubles };
    troubles.extend(pulse.condition.sickness.map(|sickness| sickness.to_string()));
    if vitals.is_some() {
        troubles.extend(clock_trouble(&pulse));
    }
    for (far, relay) in &pulse.relays {
        let route = format!("it reaches {} only through {}", metadata.name_of(*far), metadata.name_of(*relay));
        troubles.push(format!("{route}; its log says why, which may be the network or a certificate"));
    }
    troubles
}

fn clock_trouble(pulse: &Pulse) -> Option<String> {
    let Some(agreed) = pulse.agreed else {
        return Some(clock::DISPUTED.into());
    };
    let error = clock::distance(pulse.wall, agreed);
    let side = if pulse.wall > agreed { "ahead of" } else { "behind" };
    let rounded = Duration::from_secs(error.as_secs_f64().round() as u64);
    (error > clock::TOLERANCE)
        .then(|| format!("its clock is {} {side} the cluster's time", humantime::format_duration(rounded)))
}
