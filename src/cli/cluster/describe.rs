//! The cluster's status, and a heal pass, as text.

use waxwing::{HealReport, Trouble};

use crate::cli::output::{Text, list, size};

/// How many of the segments that are being healed `status` lists.
const MAX_HEALING_ROWS: usize = 10;

pub fn describe(cluster: &waxwing::Cluster, text: &mut Text) {
    text.row(&[&"cluster", &cluster.id]);
    text.row(&[&"format", &cluster.format]);
    text.row(&[&"leader", &cluster.leader.as_deref().unwrap_or("none")]);
    text.row(&[&"under-replicated", &cluster.under_replicated]);
    text.row(&[&"unsettled", &cluster.unsettled]);
    text.row(&[&"blocked", &cluster.blocked.len()]);
    if cluster.rebalancing {
        text.row(&[&"rebalancing", &"yes"]);
    }
    text.heading("NODE STATE ROLE HTTP PEER COPIES VERSION LABELS PRIMARIES USED FREE");
    for node in &cluster.nodes {
        let mut state = String::from(if node.alive { "alive" } else { "down" });
        if node.draining {
            state += ",draining";
        }
        let labels = list(node.labels.iter().map(|(name, value)| format!("{name}={value}")));
        text.row(&[
            &node.name,
            &state,
            &node.role,
            &node.http,
            &node.peer,
            &node.copies,
            &node.version,
            &labels,
            &list(node.primaries),
            &bytes(node.used_bytes),
            &bytes(node.free_bytes),
        ]);
    }
    if cluster.nodes.iter().any(|node| !node.trouble.is_empty()) {
        text.heading("NODE TROUBLE");
    }
    for node in &cluster.nodes {
        for trouble in &node.trouble {
            text.row(&[&node.name, trouble]);
        }
    }
    describe_troubles("BLOCKED", &cluster.blocked, text);
    let listed = cluster.repairs.len().min(MAX_HEALING_ROWS);
    describe_troubles("HEALING", &cluster.repairs[..listed], text);
    if listed < cluster.repairs.len() {
        text.line("and more, which the counts above include");
    }
}

pub fn bytes(count: Option<u64>) -> String {
    count.map_or("unknown".into(), |count| size(count).to_string())
}

pub fn describe_pass(report: &HealReport, text: &mut Text) {
    if report.actions.is_empty() {
        text.line("nothing to do");
    } else {
        text.heading("ACTION SEGMENT APPLIED DETAIL");
    }
    for action in &report.actions {
        let applied = if action.applied { "yes" } else { "no" };
        text.row(&[&action.action, &list(action.segment), &applied, &action.detail]);
    }
    describe_troubles("BLOCKED", &report.blocked, text);
}

fn describe_troubles(kind: &str, troubles: &[Trouble], text: &mut Text) {
    if !troubles.is_empty() {
        text.heading(&format!("{kind} RANGE SEGMENT REASON"));
    }
    for trouble in troubles {
        text.row(&[&trouble.topic, &trouble.range, &trouble.segment, &trouble.reason]);
    }
}

pub fn describe_history(history: &waxwing::History, text: &mut Text) {
    text.heading("TIME KIND EVENT");
    for event in history.events.iter().rev() {
        text.row(&[&event.time, &event.kind, &event.detail]);
    }
    if !history.complete {
        text.line("this node cannot reach the leader, so later events may be missing");
    }
}
