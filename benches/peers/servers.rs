//! Starts each contestant, and publishes to it the way its users would.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::Args;
use crate::client::encoded;
use crate::kafka::Topic;
use crate::process::Process;
use crate::tls;

#[derive(Clone, Copy, PartialEq)]
pub enum Contestant {
    Weir,
    /// One worker spends the least CPU, and two may answer sooner.
    Nchan {
        workers: u32,
    },
    Centrifugo,
}

impl Contestant {
    /// weir comes first.
    pub fn all(args: &Args) -> Vec<Self> {
        let peers = [Self::Nchan { workers: 1 }, Self::Nchan { workers: 2 }]
            .into_iter()
            .chain(args.centrifugo.as_ref().map(|_| Self::Centrifugo));
        [Self::Weir].into_iter().chain(peers.filter(|_| !args.no_peers)).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Weir => "weir",
            Self::Nchan { workers: 1 } => "Nchan, 1 worker",
            Self::Nchan { .. } => "Nchan, 2 workers",
            Self::Centrifugo => "Centrifugo",
        }
    }

    /// What a live SSE client requests.
    pub fn target(self) -> String {
        match self {
            Self::Weir => "/v2/bench?control=false".to_owned(),
            Self::Nchan { .. } => "/sub".to_owned(),
            Self::Centrifugo => {
                format!("/connection/uni_sse?cf_connect={}", encoded(r#"{"subs":{"bench":{}}}"#))
            }
        }
    }

    pub fn start(self, args: &Args, is_paced: bool) -> Result<(Server, Inlet)> {
        Ok(match self {
            Self::Weir => {
                let topic = Topic::create(&args.brokers, linger_ms(is_paced))?;
                (Server::weir(args, &topic)?, Inlet::Kafka(topic))
            }
            Self::Nchan { workers } => {
                let server =
                    Server::start(|dir, port| nchan(&args.nchan, workers, dir, port, None))?;
                let url = format!("http://{}/pub", server.address);
                (server, Inlet::Nchan(agent(), url))
            }
            Self::Centrifugo => {
                let server = Server::start(|dir, port| {
                    centrifugo(args.centrifugo.as_deref().unwrap_or(dir), dir, port)
                })?;
                let url = format!("http://{}/api/batch", server.address);
                (server, Inlet::Centrifugo(agent(), url))
            }
        })
    }

    /// Only the subscribers use TLS.
    pub fn start_with_tls(self, args: &Args, is_paced: bool) -> Result<(Server, Inlet)> {
        let (mut server, inlet) = match self {
            Self::Weir => {
                let topic = Topic::create(&args.brokers, linger_ms(is_paced))?;
                let dir = TempDir::new()?;
                tls::write_files(dir.path())?;
                let (dir, name) = (dir.path().display(), &topic.name);
                let config = format!(
                    "tls = {{ certificate = '{dir}/certificate.pem', key = '{dir}/key.pem' }}
                    streams.bench.topic = '{name}'"
                );
                (Server::configured(args, &config)?, Inlet::Kafka(topic))
            }
            Self::Nchan { workers } => {
                let tls_port = free_port()?;
                let mut server = Server::start(|dir, port| {
                    tls::write_files(dir)?;
                    nchan(&args.nchan, workers, dir, port, Some(tls_port))
                })?;
                let url = format!("http://{}/pub", server.address);
                server.address = format!("127.0.0.1:{tls_port}");
                (server, Inlet::Nchan(agent(), url))
            }
            Self::Centrifugo => bail!("Centrifugo is not measured with TLS"),
        };
        server.address.insert_str(0, "https://");
        Ok((server, inlet))
    }
}

/// A Kafka producer lingers for 5 ms by default, which only a trickle of events can do without.
fn linger_ms(is_paced: bool) -> u32 {
    if is_paced { 0 } else { 5 }
}

fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub struct Server {
    /// With `https://` before it, for TLS.
    pub address: String,
    child: Child,
    _dir: TempDir,
}

impl Server {
    /// With every setting at its default.
    pub fn weir(args: &Args, topic: &Topic) -> Result<Self> {
        Self::weir_with(args, topic, &[])
    }

    /// Paths among the flags lie in its own temporary folder.
    pub fn weir_with(args: &Args, topic: &Topic, flags: &[&str]) -> Result<Self> {
        let stream = format!("bench={}", topic.name);
        Self::serve(args, Path::new("."), &[&["--stream", &stream], flags].concat())
    }

    /// With this text as its config file, which must name the streams.
    pub fn configured(args: &Args, config: &str) -> Result<Self> {
        let file = tempfile::Builder::new().suffix(".toml").tempfile()?;
        std::fs::write(&file, config)?;
        Self::serve(args, Path::new("."), &["--config", &file.path().to_string_lossy()])
    }

    pub fn serve(args: &Args, data_dir: &Path, flags: &[&str]) -> Result<Self> {
        Self::start(|dir, port| {
            let mut command = Command::new(&args.weir);
            command.args(["serve", "--brokers", &args.brokers]);
            command.args(["--listen", &format!("127.0.0.1:{port}"), "--data-dir"]).arg(data_dir);
            command.args(flags).current_dir(dir);
            Ok(command)
        })
    }

    pub fn process(&self) -> Process {
        Process(self.child.id())
    }

    fn start(command: impl FnOnce(&Path, u16) -> Result<Command>) -> Result<Self> {
        let (dir, port) = (TempDir::new()?, free_port()?);
        let log = dir.path().join("log");
        let child = command(dir.path(), port)?
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log)?)
            .spawn()?;
        let server = Self { address: format!("127.0.0.1:{port}"), child, _dir: dir };
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(500));
            TcpStream::connect(&server.address).is_ok()
        };
        ensure!((0..20).any(is_up), "the server did not start: {}", std::fs::read_to_string(&log)?);
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGTERM, because nginx must get to stop its workers.
        let _ = Command::new("kill").arg(self.child.id().to_string()).status();
        let _ = self.child.wait();
    }
}

pub enum Inlet {
    Kafka(Topic),
    Nchan(ureq::Agent, String),
    Centrifugo(ureq::Agent, String),
}

impl Inlet {
    pub fn publish(&self, first_number: u32, events: &[Vec<u8>]) -> Result<()> {
        let post = |agent: &ureq::Agent, url: &str, body: &[u8]| {
            agent.post(url).send(body)?.body_mut().read_to_vec().map(drop)
        };
        match self {
            Self::Kafka(topic) => (first_number..)
                .zip(events)
                .try_for_each(|(number, event)| topic.send(number, event, None)),
            Self::Nchan(agent, url) => {
                Ok(events.iter().try_for_each(|event| post(agent, url, event))?)
            }
            Self::Centrifugo(agent, url) => {
                let commands: Vec<_> = events
                    .iter()
                    .map(|event| {
                        [br#"{"publish":{"channel":"bench","data":"#, &**event, b"}}"].concat()
                    })
                    .collect();
                Ok(post(
                    agent,
                    url,
                    &[br#"{"commands":["#, &*commands.join(&b','), b"]}"].concat(),
                )?)
            }
        }
    }
}

fn nchan(
    module: &Path,
    workers: u32,
    dir: &Path,
    port: u16,
    tls_port: Option<u16>,
) -> Result<Command> {
    let (module, (open_files, _)) = (module.display(), rlimit::Resource::NOFILE.get()?);
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let tls = tls_port.map_or_else(String::new, |port| {
        format!(
            "listen 127.0.0.1:{port} ssl backlog=4096 reuseport; ssl_protocols TLSv1.3;
            ssl_certificate certificate.pem; ssl_certificate_key key.pem;"
        )
    });
    let config = format!(
        "load_module {module};
        daemon off; pid nginx.pid; error_log stderr;
        worker_processes {workers}; worker_rlimit_nofile {open_files};
        events {{ worker_connections 16384; }}
        http {{
            {temporary}
            access_log off; tcp_nodelay on; keepalive_requests 100000000;
            client_max_body_size 32m; client_body_buffer_size 32m;
            nchan_shared_memory_size 1g;
            server {{
                listen 127.0.0.1:{port} backlog=4096 reuseport;
                {tls}
                nchan_channel_id bench;
                location = /pub {{ nchan_publisher; nchan_message_buffer_length 1024; }}
                location = /sub {{ nchan_subscriber eventsource; nchan_subscriber_first_message newest; }}
            }}
        }}"
    );
    std::fs::write(dir.join("nginx.conf"), config)?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    Ok(command)
}

fn centrifugo(binary: &Path, dir: &Path, port: u16) -> Result<Command> {
    let config = json!({
        "http_server": {"address": "127.0.0.1", "port": port},
        "http_api": {"insecure": true},
        "uni_sse": {"enabled": true},
        // By default it drops a client that is a megabyte behind.
        "client": {"insecure": true, "queue_max_size": 1 << 30},
        "channel": {"without_namespace": {"allow_subscribe_for_client": true, "allow_subscribe_for_anonymous": true}},
        "usage_stats": {"disabled": true},
        "log": {"level": "error"},
    });
    std::fs::write(dir.join("config.json"), config.to_string())?;
    let mut command = Command::new(binary);
    command.current_dir(dir).env("GOGC", "400");
    Ok(command)
}
