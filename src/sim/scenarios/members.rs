//! Nodes that come back as something other than what they were.

use waxwing_raft::Command;

use super::stage::{A_WHILE, Change, Stage, play};

fn segment_files(stage: &Stage) -> Vec<Vec<String>> {
    let of = |node| stage.disk(node).paths().into_iter().filter(|path| path.starts_with("segments/")).collect();
    (0..stage.size()).map(of).collect()
}

#[test]
fn a_node_whose_raft_files_are_corrupt_or_missing_does_not_vote_and_no_segment_is_deleted() {
    for is_missing in [false, true] {
        play(3, |stage| {
            stage.write(0);
            stage.change(0, 0, Change::Roll);
            stage.heal();
            stage.kill(2);
            let before = segment_files(stage);
            let disk = stage.disk(2);
            for path in disk.paths().into_iter().filter(|path| path.starts_with("raft/")) {
                match disk.contents(&path).unwrap().len() {
                    _ if is_missing => disk.lose_file(&path),
                    size => (0..size.min(1 << 20)).step_by(97).for_each(|position| disk.flip_bit(&path, position)),
                }
            }
            stage.kill(1);
            stage.start(2);
            stage.run_for(A_WHILE);
            assert!(stage.machine(2).exit.as_ref().unwrap().contains("it will not vote again"));
            assert_eq!(stage.leader(), None);
            stage.start(1);
            stage.write_named(0);
            for (before, after) in before.iter().zip(segment_files(stage)) {
                assert!(before.iter().all(|path| after.contains(path)));
            }
            stage.wipe(2);
            stage.remove(2);
        });
    }
}

#[test]
fn a_wiped_founder_waits_while_its_peers_are_down_and_is_refused_once_they_are_up() {
    play(3, |stage| {
        stage.write(0);
        stage.change(0, 0, Change::Roll);
        stage.heal();
        (0..3).for_each(|node| stage.kill(node));
        stage.wipe(2);
        stage.start(2);
        stage.run_for(A_WHILE);
        assert_eq!(stage.call(2, async |broker| broker.is_serving()), Some(false));
        assert_eq!(stage.insides(2).unwrap().control.peers.cluster(), None);

        (0..2).for_each(|node| stage.start(node));
        stage.until("it gives up", |cluster| !cluster.machine(2).is_up);
        assert!(stage.machine(2).exit.as_ref().unwrap().contains("already has a node named n2"));
        stage.remove(2);
    });
}

#[test]
fn a_removed_node_that_is_elected_before_raft_has_let_it_go_hands_over_and_ends() {
    play(3, |stage| {
        stage.make_leader(0);
        let disk = stage.insides(0).unwrap().control.me;
        stage.machines.call(0, async move |broker| broker.replication.control.propose(Command::Retire { disk }).await);
        stage.until("it is removed", |cluster| cluster.metadata(|metadata| metadata.is_retired(disk)));
        (0..3).for_each(|node| stage.power_cut(node));
        (1..3).for_each(|node| stage.machine(node).config.election_timeout *= 4);
        (0..3).for_each(|node| stage.start(node));
        stage.until("it ends", |cluster| !cluster.machine(0).is_up);
        assert!(stage.machine(0).exit.as_ref().unwrap().contains("was removed"));
        stage.wipe(0);
    });
}

#[test]
fn a_node_that_is_removed_before_raft_ever_reached_it_finds_out() {
    play(3, |stage| {
        stage.wipe(2);
        stage.remove(2);
        let reachable = stage.machine(2).config.advertise_peer.replace("n2:1".into());
        stage.start(2);
        stage.run_for(A_WHILE);
        stage.remove(2);
        stage.until("it ends", |cluster| !cluster.machine(2).is_up);
        assert!(stage.machine(2).exit.as_ref().unwrap().contains("was removed"));
        stage.wipe(2);
        stage.machine(2).config.advertise_peer = reachable;
    });
}

#[test]
fn a_cluster_forms_again_when_every_node_comes_back_on_a_new_address() {
    play(3, |stage| {
        stage.write(0);
        for port in [7802, 7803] {
            (0..3).for_each(|node| stage.kill(node));
            let address = |node| format!("n{node}:{port}");
            for node in 0..3 {
                let config = &mut stage.machine(node).config;
                config.peer = format!("0.0.0.0:{port}");
                config.advertise_peer = Some(address(node));
                config.bootstrap = (0..3).map(address).collect();
            }
            stage.heal();
            stage.write(1);
        }
    });
}

#[test]
fn append_times_never_go_back_when_clocks_jump_and_primaries_change() {
    play(3, |stage| {
        stage.model.clocks_are_wrong = true;
        for skew in [3_600_000, -3_600_000, 0, -700] {
            let primary = stage.primary_of(0);
            stage.write(primary);
            stage.machine(primary).skew.store(skew, std::sync::atomic::Ordering::Relaxed);
            stage.write(primary);
            stage.fail_over(0);
        }
        let frames = stage.read(0, Default::default()).unwrap().frames;
        assert_eq!(frames.len(), 8);
        assert!(frames.is_sorted_by_key(|frame| frame.label.append_time));
    });
}
