//! The weir binary as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use super::{Call, PATIENCE, eventually};

pub struct Weir {
    pub child: Child,
    pub address: String,
    url: String,
    log: Arc<Mutex<String>>,
}

/// A command that the caller's own `WEIR_*` variables do not reach.
pub fn weir_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("WEIR_")) {
        command.env_remove(name);
    }
    command
}

impl Weir {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, log) = (child.stderr.take().unwrap(), Arc::<Mutex<String>>::default());
        let ((listening, url), lines) = (mpsc::channel(), log.clone());
        std::thread::spawn(move || {
            for line in BufReader::new(stderr).lines().map_while(Result::ok) {
                lines.lock().unwrap().push_str(&format!("{line}\n"));
                if let Some(url) = line.strip_prefix("listening on ") {
                    listening.send(url.to_owned()).unwrap();
                }
            }
        });
        let mut weir = Self { child, address: String::new(), url: String::new(), log };
        weir.url = url.recv_timeout(PATIENCE).expect("weir did not start");
        weir.address = weir.url.split_once("://").unwrap().1.to_owned();
        weir
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        Call::new(method, format!("{}{path}", self.url()))
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub async fn until_ready(&self) {
        eventually("weir is ready", async || {
            self.call("GET", "/readyz").send().await.status == 200
        })
        .await;
    }

    /// The sum of the series whose lines contain all these pieces. There must be one, or a
    /// misspelt name would pass for 0.
    pub async fn metric(&self, pieces: &[&str]) -> f64 {
        self.try_metric(pieces).await.unwrap_or_else(|| panic!("there is no series {pieces:?}"))
    }

    /// Like [`Self::metric`], for a series that appears only with its first sample.
    pub async fn try_metric(&self, pieces: &[&str]) -> Option<f64> {
        let text = self.call("GET", "/metrics").open().await.text().await;
        let series = text.lines().filter(|line| {
            !line.starts_with('#') && pieces.iter().all(|piece| line.contains(piece))
        });
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value)
    }

    pub fn resident_mib(&self) -> u64 {
        let output = Command::new("ps")
            .args(["-o", "rss=", "-p", &self.child.id().to_string()])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse::<u64>().unwrap() / 1024
    }

    /// Only Linux keeps the peak; elsewhere this is the present size.
    pub fn peak_resident_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))
            .unwrap_or_default();
        let peak = status
            .split_once("VmHWM:")
            .map(|(_, rest)| rest.split_whitespace().next().unwrap().parse::<u64>().unwrap());
        peak.map_or_else(|| self.resident_mib(), |kib| kib / 1024)
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("kill")
                .args([name, &self.child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Sends SIGHUP, and returns what weir logs until it has reloaded or refused to.
    pub async fn reload(&self) -> String {
        let logged = self.log().len();
        self.signal("-HUP");
        eventually("weir has tried to reload", async || {
            let new = &self.log()[logged..];
            new.contains("reloaded the config") || new.contains("cannot reload")
        })
        .await;
        self.log()[logged..].to_owned()
    }

    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("-TERM");
        eventually("weir has exited", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("weir's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
