//! What wakes a parked poll, and what does not.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::oneshot::Receiver;

use super::stage::{A_MOMENT, A_WHILE, Change, Stage, play};
use crate::api::{Code, Error, Poll, ReadOptions, Start, TopicSettings};
use crate::broker::{Broker, Destination, FramePage};
use crate::sim::workload::TOPIC;

const WAIT: Duration = Duration::from_secs(60);
const GROUP: &str = "readers";

/// A request that waits for records.
struct Parked {
    answer: Receiver<Result<FramePage, Error>>,
    /// How often its task has run.
    wake_ups: Rc<Cell<u64>>,
}

fn park(
    stage: &mut Stage,
    node: usize,
    request: impl AsyncFnOnce(Broker) -> Result<FramePage, Error> + 'static,
) -> Parked {
    let wake_ups = Rc::new(Cell::new(0));
    let count = wake_ups.clone();
    let answer = stage.machines.call(node, async move |broker| {
        let mut request = pin!(request(broker));
        let counted = poll_fn(|context| {
            count.set(count.get() + 1);
            request.as_mut().poll(context)
        });
        counted.await
    });
    stage.run_for(A_WHILE);
    assert!(answer.is_empty());
    Parked { answer, wake_ups }
}

fn park_read(stage: &mut Stage, node: usize) -> Parked {
    let options = ReadOptions { wait: WAIT, ..Start::Latest.into() };
    park(stage, node, async move |broker| broker.pages.read(TOPIC, &options).await)
}

/// Its lease is so long that no timer makes it look at its group again.
fn park_member(stage: &mut Stage, node: usize, member: &str) -> Parked {
    let poll = Poll { wait: WAIT, lease: Duration::from_secs(3600), ..Poll::new(member) };
    park(stage, node, async move |broker| broker.groups.poll(TOPIC, GROUP, &poll).await)
}

/// It must come long before the poll's wait is over.
#[track_caller]
fn prompt_answer(stage: &mut Stage, mut parked: Parked) -> Result<FramePage, Error> {
    stage.run_for(A_WHILE);
    parked.answer.try_recv().expect("the poll has been answered")
}

#[test]
fn changes_to_other_topics_and_groups_wake_no_parked_poll() {
    play(3, |stage| {
        let parked = [park_read(stage, 0), park_read(stage, 1), park_member(stage, 2, "a")];
        let wake_ups = || parked.each_ref().map(|poll| poll.wake_ups.get());
        let before = wake_ups();

        stage.call(0, async |broker| {
            broker.topics.create("other", TopicSettings::default()).await.unwrap();
            broker.ranges.seal("other", 0).await.unwrap();
            broker.groups.poll("other", GROUP, &Poll::new("a")).await.unwrap();
            broker.groups.poll(TOPIC, "others", &Poll::new("a")).await.unwrap();
            broker.topics.delete("other").await.unwrap();
        });
        stage.run_for(A_MOMENT);
        assert_eq!(wake_ups(), before);

        stage.change(0, 0, Change::Roll);
        stage.write(0);
        for poll in parked {
            assert_eq!(prompt_answer(stage, poll).unwrap().frames.len(), 1);
        }
    });
}

#[test]
fn a_parked_member_with_no_range_takes_the_one_that_another_leaves() {
    play(3, |stage| {
        let holder = park_member(stage, 0, "a");
        let spare = park_member(stage, 1, "b");
        stage.write(2);
        assert_eq!(prompt_answer(stage, holder).unwrap().frames.len(), 1);
        assert!(spare.answer.is_empty());

        stage.call(2, async |broker| broker.groups.leave(TOPIC, GROUP, "a").await).unwrap().unwrap();
        assert_eq!(prompt_answer(stage, spare).unwrap().frames.len(), 1);
    });
}

#[test]
fn a_parked_member_goes_back_when_its_group_is_reset() {
    play(3, |stage| {
        let reset =
            |start| async move |broker: Broker| broker.groups.reset(TOPIC, GROUP, &Destination::Start(start)).await;
        stage.write(0);
        stage.call(0, reset(Start::Latest)).unwrap().unwrap();
        let member = park_member(stage, 1, "a");

        stage.call(0, reset(Start::Earliest)).unwrap().unwrap();
        assert_eq!(prompt_answer(stage, member).unwrap().frames.len(), 1);
    });
}

#[test]
fn deleting_a_topic_ends_its_parked_polls() {
    play(3, |stage| {
        // The second member has no range, so no primary can tell it.
        let parked = [park_read(stage, 0), park_member(stage, 1, "a"), park_member(stage, 2, "b")];
        stage.call(0, async |broker| broker.topics.delete(TOPIC).await).unwrap().unwrap();
        for poll in parked {
            assert!(prompt_answer(stage, poll).is_err_and(|error| error.code == Code::TopicNotFound));
        }
        stage.create(TopicSettings::default());
    });
}
