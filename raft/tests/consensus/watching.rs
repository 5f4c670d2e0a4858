//! Who is woken when the metadata changes.

use futures_util::FutureExt;
use waxwing_raft::{Command, GroupCommand, Settings, Subject, TopicId, Watch};
use waxwing_storage::Millis;

use crate::cluster::{Cluster, SNAPSHOT_EVERY};

fn create_topic(name: &str) -> Command {
    Command::CreateTopic { name: name.into(), settings: Settings::default(), placements: vec![None], deleted_topics: 0 }
}

fn was_woken(watch: &mut Watch) -> bool {
    watch.changed().now_or_never().is_some()
}

#[tokio::test(start_paused = true)]
async fn an_entry_wakes_only_the_watches_of_what_it_changes() {
    let mut cluster = Cluster::found(1, 0).await;
    cluster.commit(1).await;
    let node = &cluster.nodes[&cluster.leader().await];
    node.propose(Millis(0), vec![create_topic("first"), create_topic("second")]).await.unwrap();

    let subjects = [
        Subject::Topic(TopicId(0)),
        Subject::Topic(TopicId(1)),
        Subject::Group(TopicId(0), "a".into()),
        Subject::Group(TopicId(0), "b".into()),
    ];
    let mut watches = subjects.map(|subject| node.watch(subject));

    node.propose(Millis(0), vec![Command::BeginDelete { topic: TopicId(1) }]).await.unwrap();
    assert_eq!(watches.each_mut().map(was_woken), [false, true, false, false]);

    let command = GroupCommand::Reset { epoch: None, positions: [].into() };
    node.propose(Millis(0), vec![Command::Group { topic: TopicId(0), name: "a".into(), command }]).await.unwrap();
    assert_eq!(watches.each_mut().map(was_woken), [false, false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_arrives_in_a_snapshot_wakes_its_watch() {
    let mut cluster = Cluster::found(3, 0).await;
    cluster.commit(1).await;
    let lagging = cluster.follower().await;
    let mut watch = cluster.nodes[&lagging].watch(Subject::Topic(TopicId(0)));

    cluster.wires.lock().isolated.insert(lagging);
    cluster.nodes[&cluster.leader().await].propose(Millis(0), vec![create_topic("first")]).await.unwrap();
    let index = cluster.commit(3 * SNAPSHOT_EVERY).await;
    cluster.wires.lock().isolated.clear();
    cluster.agree(index).await;

    assert!(cluster.wires.lock().bulk_calls > 0);
    assert!(was_woken(&mut watch));
}
