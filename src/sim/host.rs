//! One simulated machine, and the node that runs on it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::sync::{mpsc, oneshot};
use waxwing_storage::disk::SimDisk;
use waxwing_storage::{Executor, Millis};

use super::durability::Held;
use super::network::Turmoil;
use super::trace;
use crate::broker::Broker;
use crate::env::Env;
use crate::replication::Replication;
use crate::{Config, Node};

const EPOCH: Millis = Millis(1_900_000_000_000);
/// A disk this slow does nothing at all, until it is made faster.
pub(super) const STALLED: u64 = u64::MAX;

/// What a correct wall clock shows.
pub(super) fn true_time() -> Millis {
    Millis(EPOCH.0 + trace::with(|trace| trace.now).as_millis() as i64)
}

pub(super) fn name(node: usize) -> String {
    format!("n{node}")
}

enum Order {
    Serve(Box<dyn FnOnce(Broker) -> LocalBoxFuture<'static, ()>>),
    Stop,
}

/// What outlives a node's process.
pub(super) struct Machine {
    pub config: Config,
    pub disk: SimDisk,
    /// The most milliseconds that a disk job waits.
    pub disk_delay: Arc<AtomicU64>,
    /// How many milliseconds every disk job waits beside that.
    pub least_disk_delay: Arc<AtomicU64>,
    /// How many milliseconds its wall clock is ahead.
    pub skew: Arc<AtomicI64>,
    pub seed: u64,
    pub is_up: bool,
    pub is_stopping: bool,
    /// Why its process ended by itself, if it did.
    pub exit: Option<String>,
    /// The latest run of the node. What its store shows is durable, so it stays true after a crash.
    pub insides: Option<Arc<Replication>>,
    pub held: Held,
    orders: Option<mpsc::UnboundedSender<Order>>,
}

/// Every machine, by index.
#[derive(Clone, Default)]
pub(super) struct Machines(pub Rc<RefCell<Vec<Machine>>>);

impl Machine {
    pub fn new(config: Config, seed: u64) -> Self {
        let disk_delay = Arc::new(AtomicU64::new(1));
        let skew = Arc::default();
        Self {
            config,
            disk: SimDisk::new(seed),
            disk_delay,
            least_disk_delay: Arc::default(),
            skew,
            seed,
            is_up: false,
            is_stopping: false,
            exit: None,
            insides: None,
            held: Held::default(),
            orders: None,
        }
    }

    /// Asks the node to stop as it does on SIGTERM.
    pub fn stop(&mut self) {
        self.is_stopping |= self.orders.as_ref().is_some_and(|orders| orders.send(Order::Stop).is_ok());
    }

    fn env(&self) -> Env {
        let random = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(self.seed));
        let randomness = Arc::new(move || random.lock().random::<u64>());
        let delay = self.disk_delay.clone();
        let skew = self.skew.clone();
        let draw = randomness.clone();
        let runtime = tokio::runtime::Handle::current();
        let least = self.least_disk_delay.clone();
        let executor = Executor::new(move |job| {
            let delay = delay.clone();
            let draw = draw();
            let least = least.load(Relaxed);
            runtime.spawn(async move {
                while delay.load(Relaxed) == STALLED {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                if let millis @ 1.. = least + draw % (delay.load(Relaxed) + 1) {
                    tokio::time::sleep(Duration::from_millis(millis)).await;
                }
                job();
            });
        });
        let wall_clock = Arc::new(move || Millis(true_time().0 + skew.load(Relaxed)));
        Env {
            disk: Arc::new(self.disk.clone()),
            executor,
            network: Arc::new(Turmoil),
            wall_clock,
            randomness,
            secrets: Arc::default(),
            metrics: Arc::default(),
        }
    }
}

impl Machines {
    /// A machine's software, from boot until it is crashed.
    pub async fn run(self, index: usize) -> turmoil::Result {
        if self.0.borrow()[index].is_up {
            trace::with(|trace| trace.nodes.push((tokio::runtime::Handle::current().id(), index)));
            let exit = self.serve(index).await;
            tracing::debug!("the process ends: {exit}");
            self.0.borrow_mut()[index].exit = Some(exit);
        }
        Ok(())
    }

    async fn serve(&self, index: usize) -> String {
        let config = self.0.borrow()[index].config.clone();
        let env = self.0.borrow()[index].env();
        let node = match Node::start_in(config, env).await {
            Ok(node) => node,
            Err(error) => return error.to_string(),
        };
        let (sender, mut orders) = mpsc::unbounded_channel();
        self.0.borrow_mut()[index].orders = Some(sender);
        self.0.borrow_mut()[index].insides = Some(node.broker.replication.clone());
        loop {
            tokio::select! {
                biased;
                cause = node.failed() => return cause.to_string(),
                order = orders.recv() => match order {
                    Some(Order::Serve(request)) => drop(tokio::task::spawn_local(request(node.broker.clone()))),
                    Some(Order::Stop) | None => break,
                },
            }
        }
        drop(orders);
        let tasks = node.broker.replication.control.tasks.clone();
        let let_go = async {
            // A stopping node takes appends until then, so its copies are counted until then.
            tasks.ended().await;
            self.note_copies();
            // Holding these would keep the node's directory in use.
            self.0.borrow_mut()[index].insides = None;
        };
        tokio::join!(node.stop(), let_go);
        "it was asked to stop".into()
    }

    /// Sends a request to a node. The answer is lost if the node is down, or dies first.
    pub fn call<T: 'static>(
        &self,
        node: usize,
        request: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> oneshot::Receiver<T> {
        let (done, answer) = oneshot::channel();
        let serve = Order::Serve(Box::new(|broker| Box::pin(async move { drop(done.send(request(broker).await)) })));
        if let Some(orders) = &self.0.borrow()[node].orders {
            drop(orders.send(serve));
        }
        answer
    }

    pub fn up(&self) -> Vec<usize> {
        self.0.borrow().iter().enumerate().filter(|(_, machine)| machine.is_up).map(|(index, _)| index).collect()
    }

    /// The node that has applied the most metadata.
    pub fn best_informed(&self) -> Option<Arc<Replication>> {
        let machines = self.0.borrow();
        machines
            .iter()
            .filter_map(|machine| machine.insides.clone())
            .max_by_key(|node| *node.control.applied().borrow())
    }
}
