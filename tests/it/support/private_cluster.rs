//! A Kafka cluster of a test's own, whose nodes it may stop.

use std::process::Command;

use tempfile::TempDir;

/// With further lines for its nodes' configuration.
pub struct Cluster(pub TempDir, pub &'static str);

impl Cluster {
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = Command::new("scripts/kafka")
            .args(arguments)
            .env("KAFKA_STATE_DIR", self.0.path())
            .env("KAFKA_PROPERTIES", self.1)
            .output()
            .unwrap();
        assert!(
            output.status.success() || std::thread::panicking(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.run(&["down"]);
    }
}
