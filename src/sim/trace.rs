//! Listening to the nodes' own logs: to fingerprint a run, count rare paths, and aim crashes.
//!
//! An event with a `step` field marks a point in the product that the simulator knows by name.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Default)]
pub(super) struct Trace {
    /// A hash of every line and its time.
    pub fingerprint: u64,
    pub counts: BTreeMap<String, u64>,
    /// The steps taken since the last look, with the node that took each.
    pub steps: Vec<(String, usize)>,
    /// The node that each runtime belongs to.
    pub nodes: Vec<(tokio::runtime::Id, usize)>,
    pub now: std::time::Duration,
    is_printed: bool,
}

thread_local!(static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) });

/// Starts a new trace on this thread.
pub(super) fn begin() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::registry()
            .with(Listener.with_filter(Targets::new().with_target("waxwing", Level::DEBUG)))
            .init();
    });
    TRACE.set(Some(Trace { is_printed: std::env::var_os("WAXWING_SIM_LOG").is_some(), ..Trace::default() }));
}

pub(super) fn with<T>(look: impl FnOnce(&mut Trace) -> T) -> T {
    TRACE.with_borrow_mut(|trace| look(trace.as_mut().expect("a trace has begun")))
}

pub(super) fn count(name: &str, more: u64) {
    with(|trace| *trace.counts.entry(name.to_owned()).or_default() += more);
}

/// How many times a step has been taken in this run.
pub(super) fn times(step: &str) -> u64 {
    with(|trace| trace.counts.get(step).copied().unwrap_or(0))
}

struct Listener;

#[derive(Default)]
struct Line {
    text: String,
    step: Option<String>,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "step" {
            self.step = Some(value.to_owned());
        }
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        write!(self.text, " {field}={value:?}").expect("a string takes any write");
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Listener {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line::default();
        event.record(&mut line);
        let runtime = tokio::runtime::Handle::try_current().ok().map(|runtime| runtime.id());
        TRACE.with_borrow_mut(|trace| {
            let Some(trace) = trace else { return };
            let node = trace.nodes.iter().find(|(id, _)| Some(*id) == runtime).map(|(_, node)| *node);
            let text = format!(
                "{:9.3} {:>3}{}",
                trace.now.as_secs_f64(),
                node.map_or("-".into(), super::host::name),
                line.text
            );
            trace.fingerprint = xxh3_64_with_seed(text.as_bytes(), trace.fingerprint);
            if trace.is_printed {
                println!("{text}");
            }
            if let Some(step) = line.step {
                *trace.counts.entry(step.clone()).or_default() += 1;
                trace.steps.extend(node.map(|node| (step, node)));
            }
        });
    }
}
