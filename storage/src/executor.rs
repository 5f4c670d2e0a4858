//! Where blocking work runs.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use tokio::sync::oneshot;

/// A piece of blocking work.
pub type Job = Box<dyn FnOnce() + Send>;

pub(crate) type IoJob = Box<dyn FnOnce() -> io::Result<()> + Send>;

pub(crate) struct SideBySide {
    pub first: io::Result<()>,
    pub others: Vec<io::Result<()>>,
}

/// Runs blocking work off the async threads. The simulator runs it on its one thread instead.
#[derive(Clone)]
pub struct Executor {
    spawn: Arc<dyn Fn(Job) + Send + Sync>,
    has_threads: bool,
}

impl Executor {
    /// `spawn` decides where and when each job runs.
    pub fn new(spawn: impl Fn(Job) + Send + Sync + 'static) -> Self {
        Self { spawn: Arc::new(spawn), has_threads: false }
    }

    /// The blocking pool of the current tokio runtime.
    #[allow(clippy::disallowed_methods)]
    pub fn threads() -> Self {
        let runtime = tokio::runtime::Handle::current();
        let spawn = move |job| {
            runtime.spawn_blocking(job);
        };
        Self { spawn: Arc::new(spawn), has_threads: true }
    }

    /// Tasks of the current tokio runtime, which keeps a test on one thread.
    pub fn tasks() -> Self {
        let runtime = tokio::runtime::Handle::current();
        Self::new(move |job| {
            runtime.spawn(async { job() });
        })
    }

    /// For a busy stream of jobs, one at a time: a thread of their own, if this executor has threads.
    ///
    /// A pool hands each job to the thread that has been idle longest, whose caches are cold, and so
    /// would also keep every thread and its memory alive.
    pub(crate) fn dedicated(&self, name: &str) -> io::Result<Self> {
        if !self.has_threads {
            return Ok(self.clone());
        }
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::Builder::new().name(name.into()).spawn(move || {
            for job in queue {
                job();
            }
        })?;
        Ok(Self::new(move |job| jobs.send(job).expect("the thread runs for as long as it can be sent a job")))
    }

    /// Blocks until all the jobs have run at the same time, the first of them on this thread.
    ///
    /// Without threads they run in the order given. A job that the runtime drops as it shuts down gives an error.
    pub(crate) fn side_by_side(&self, first: impl FnOnce() -> io::Result<()>, others: Vec<IoJob>) -> SideBySide {
        if !self.has_threads {
            return SideBySide { first: first(), others: others.into_iter().map(|job| job()).collect() };
        }
        let mut running = Vec::new();
        for job in others {
            let (done, result) = mpsc::sync_channel(1);
            self.spawn(move || _ = done.send(job()));
            running.push(result);
        }
        let first = first();
        let dropped = |_| Err(io::Error::other("the node is stopping"));
        SideBySide { first, others: running.into_iter().map(|result| result.recv().unwrap_or_else(dropped)).collect() }
    }

    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        (self.spawn)(Box::new(job));
    }

    /// Starts `work` now, and resolves to its result. The work finishes even if nobody waits.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = promise();
        self.spawn(move || done(work()));
        result
    }
}

/// A callback, and a future of the value that it is called with.
///
/// The callback is dropped uncalled only while the runtime shuts down, so the future then just waits.
pub(crate) fn promise<T: Send + 'static>() -> (impl FnOnce(T) + Send + 'static, impl Future<Output = T>) {
    let (sender, receiver) = oneshot::channel();
    let result = async {
        match receiver.await {
            Ok(value) => value,
            Err(_) => std::future::pending().await,
        }
    };
    let done = move |value| {
        // The future may have been dropped, and then nobody wants the value.
        _ = sender.send(value);
    };
    (done, result)
}
