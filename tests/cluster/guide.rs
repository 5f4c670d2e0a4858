//! The examples in docs/guide.md, run as they are written.

use std::path::Path;
use std::{env, iter};

use tokio::process::Command;
use tokio::time::timeout;

use crate::fixture::{Cluster, PATIENCE, PROGRAM};

/// The language and the text of each fenced block.
fn blocks(markdown: &str) -> Vec<(&str, &str)> {
    markdown.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

#[tokio::test]
#[ignore = "needs bash, curl, jq and python3"]
async fn the_examples_in_the_guide_print_what_it_says() {
    let cluster = Cluster::start(3).await;
    let at_this_cluster =
        |guide: String, node| guide.replace(&format!("localhost:770{}", node + 1), &cluster.address(node));
    let guide = (0..3).fold(include_str!("../../docs/guide.md").to_owned(), at_this_cluster);
    let system_path = env::var_os("PATH").unwrap();
    let path =
        env::join_paths(iter::once(Path::new(PROGRAM).parent().unwrap().into()).chain(env::split_paths(&system_path)));
    let path = path.unwrap();

    let blocks = blocks(&guide);
    for (index, &(language, example)) in blocks.iter().enumerate() {
        let (program, flags): (_, &[_]) = match language {
            "sh" => ("bash", &["-euo", "pipefail", "-c"]),
            "python" => ("python3", &["-c"]),
            _ => continue,
        };
        let mut command = Command::new(program);
        command.args(flags).arg(example).current_dir(cluster.dir.path()).kill_on_drop(true);
        command.env("PATH", &path).env("WAXWING_URL", cluster.urls()).env("no_proxy", "*");
        let output = timeout(PATIENCE, command.output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{example}\n{}", String::from_utf8_lossy(&output.stderr));
        if let Some(&("text", printed)) = blocks.get(index + 1) {
            assert_eq!(String::from_utf8_lossy(&output.stdout), printed, "{example}");
        }
    }
}
