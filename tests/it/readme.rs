//! The README's requests work against the demo, and give output like that shown.

use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::process::weir_command;
use crate::support::*;

/// The names in the first JSON line, or the words in a table's head. Values change with the clock.
fn shape(output: &str) -> Vec<String> {
    let mut lines = output.lines().map(|line| line.trim_start_matches("data: "));
    let line = lines
        .find(|line| line.starts_with(['{', '[', '|']))
        .unwrap_or_else(|| panic!("no result in: {output}"));
    match line.strip_prefix('|') {
        Some(head) => head.split('|').map(|name| name.trim().to_owned()).collect(),
        None => {
            let names = line
                .split("\":")
                .filter_map(|piece| piece.rsplit_once('"'))
                .map(|(_, name)| name.to_owned());
            names.collect()
        }
    }
}

#[tokio::test]
async fn each_example_with_output_runs_against_the_demo() {
    let dir = TempDir::new().unwrap();
    let mut demo = weir_command();
    let weir = Weir::spawn(
        demo.args(["demo", "--listen", "127.0.0.1:0"])
            .env("TMPDIR", dir.path())
            .stdout(Stdio::null()),
    );
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_weir"));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());

    let blocks: Vec<_> = include_str!("../../README.md").split("```").collect();
    let examples = blocks.windows(3).filter(|three| three[1].trim().is_empty());
    let examples: Vec<_> = examples
        .filter_map(|three| three[0].strip_prefix("sh\n").zip(three[2].strip_prefix("text\n")))
        .collect();
    assert!(examples.len() >= 2, "{examples:?}");
    for (command, shown) in examples {
        let mut shell = Command::new("timeout");
        shell
            .args(["60", "sh", "-ec", &command.replace("127.0.0.1:8080", &weir.address)])
            .current_dir(dir.path());
        let output = shell
            .envs([("PATH", &*path), ("WEIR_URL", &weir.url()), ("no_proxy", "*")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(shape(&String::from_utf8(output.stdout).unwrap()), shape(shown), "{command}");
    }
}
