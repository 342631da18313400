//! `weir demo`: a temporary embedded log that synthetic articles keep flowing into.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::gateway::Gateway;
use crate::config::{
    ARTICLES, Archive, Config, DEFAULT_PARTITIONS, Export, Sections, Span, StreamConfig,
};
use crate::event::time::now_ms;
use crate::log::{NewRecord, Partition};
use crate::sidecar::index::Definition;
use crate::streams::{Routing, Stream};
use crate::synthetic::{self, Article, Generator};

const CUSTOMERS: &str = "customers";
const CUSTOMER_COUNT: usize = 10_000;
const INDEXES: [(&str, &str); 4] = [
    (ARTICLES, "name"),
    (ARTICLES, "in_language.identifier"),
    (ARTICLES, "version.editor.name"),
    (CUSTOMERS, "Name"),
];
const SEED: u64 = 1;
/// Few, so that the same pages change again and again.
const PAGES_PER_WIKI: u64 = 100;
const SNAPSHOT_EVERY: Duration = Duration::from_hours(1);
const HISTORY: Duration = Duration::from_hours(3);
const HISTORY_ARTICLES: u32 = 2160;
const LIVE_INTERVAL: Duration = Duration::from_millis(800);
const ARCHIVE_INTERVAL: Duration = Duration::from_secs(30);
/// Keeps the log of a demo that is left running under about 1 GB.
const RETENTION: Duration = Duration::from_hours(4);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  weir demo
  weir demo --listen 0.0.0.0:8080 --allow-anonymous")]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", env = "WEIR_LISTEN", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Let anybody read without credentials, and nothing more; needed beyond loopback without auth
    #[arg(long)]
    allow_anonymous: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let data_dir = tempfile::Builder::new()
        .prefix("weir-demo-")
        .tempdir()
        .context("cannot make a temporary directory")?;
    let articles = StreamConfig { retention: Some(Span(RETENTION)), ..StreamConfig::default() };
    let customers = StreamConfig { partitions: Some(1), ..StreamConfig::default() };
    let streams =
        Sections::from([(ARTICLES.to_owned(), articles), (CUSTOMERS.to_owned(), customers)]);
    let location = if cfg!(feature = "sql") {
        data_dir.path().join("archive").display().to_string()
    } else {
        String::new()
    };
    let gateway = Gateway::open(Config {
        archive: Archive { location, interval: Span(ARCHIVE_INTERVAL), ..Archive::default() },
        export: Export { snapshot_every: Span(SNAPSHOT_EVERY), ..Export::default() },
        listen: args.listen,
        allow_anonymous: args.allow_anonymous,
        data_dir: data_dir.path().to_owned(),
        streams: streams.into(),
        ..Config::default()
    })?;

    let customers = gateway.streams.get(CUSTOMERS).context("the demo's stream is missing")?;
    customers.publish(&synthetic::customers(CUSTOMER_COUNT).into(), &Routing::default(), 1)?;
    // Added here instead of in the config, so that users can delete them.
    for (stream, field) in INDEXES {
        let stream = gateway.streams.get(stream).context("the demo's stream is missing")?;
        let sidecar = &stream.sidecar;
        let index = Definition::new(field, None).map_err(anyhow::Error::msg)?;
        sidecar.context.runtime.block_on(sidecar.add_index(&index))?;
    }

    let mut publisher = ArticlePublisher {
        stream: gateway.streams.get(ARTICLES).context("the demo's stream is missing")?,
        generator: Generator::with_pages(SEED, PAGES_PER_WIKI),
    };
    let history = history(now_ms());
    history.chunks(200).try_for_each(|times| publisher.publish_at(times))?;

    let address = gateway.address;
    gateway.run(None, move || {
        let _ = std::io::stdout().write_all(instructions(address, history.len()).as_bytes());
        std::thread::spawn(move || publisher.publish_forever());
    });
    Ok(())
}

/// Timestamps for past articles. They get denser towards now, to approach the live rate.
fn history(now_ms: i64) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let ages = (0..HISTORY_ARTICLES)
        .rev()
        .map(|index| (f64::from(index) + random.f64()) / f64::from(HISTORY_ARTICLES));
    ages.map(|age| now_ms - HISTORY.mul_f64(0.16 * age + 0.84 * age.powi(2)).as_millis() as i64)
        .collect()
}

struct ArticlePublisher {
    stream: Arc<Stream>,
    generator: Generator,
}

impl ArticlePublisher {
    fn publish_at(&mut self, times_ms: &[i64]) -> anyhow::Result<()> {
        let records = times_ms.iter().map(|&time_ms| {
            let Article { key, json } = self.generator.article(time_ms);
            NewRecord {
                key: Some(key.into()),
                ..NewRecord::new(Partition(0), time_ms, json.into())
            }
        });
        self.stream.append(records.collect(), None, DEFAULT_PARTITIONS)?;
        Ok(())
    }

    fn publish_forever(mut self) {
        loop {
            std::thread::sleep(LIVE_INTERVAL);
            if let Err(error) = self.publish_at(&[now_ms()]) {
                tracing::warn!(%error, "the demo stops publishing");
                return;
            }
        }
    }
}

fn instructions(mut address: SocketAddr, history: usize) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let url = format!("http://{address}");
    let hours = HISTORY.as_secs() / 3600;
    let sql = format!(
        r#"Count the edits in each language, with SQL:
  curl {url}/api/query -d '{{"sql": "SELECT in_language.identifier AS language, count(*) AS edits FROM articles GROUP BY 1 ORDER BY 2 DESC LIMIT 5"}}'

Find one of the {CUSTOMER_COUNT} made-up "customers" through an index, and see what that tells another engine:
  curl {url}/api/query -d "{{\"sql\": \"SELECT * FROM customers WHERE Name = 'Judith Gottlieb'\"}}"
  curl {url}/api/enrich -d "{{\"sql\": \"SELECT * FROM customers WHERE Name = 'Judith Gottlieb'\"}}"

"#
    );
    let sql = if cfg!(feature = "sql") { &sql } else { "" };
    format!(
        r#"
The stream "articles" holds {history} articles from the last {hours} hours, and more keep arriving.
All of them are synthetic: generated, not taken from Wikipedia. Ctrl-C stops the demo and deletes them.

Open the console in a browser: {url}/

Watch the next five edits, as Server-Sent Events:
  curl -N '{url}/v2/articles?fields=name,event.type&limit=5'

Read the last ten minutes of one language, as NDJSON:
  curl -N {url}/v2/articles -H 'Accept: application/x-ndjson' -d '{{"since": "-10m", "until": "now", "fields": ["name", "version.editor.name"], "filters": [{{"field": "in_language.identifier", "value": "de"}}]}}'

Get each German page's current article, and then its changes as they come:
  curl -N '{url}/v2/articles?since=0&latest&filters=is_part_of.identifier=dewiki&fields=name,event.type,version.identifier&format=ndjson'

Download those pages as of the last full hour, as a Wikimedia Enterprise snapshot:
  curl -s {url}/v2/snapshots/dewiki_namespace_0/download | tar -tzv

Take one tenth of the stream, with partition 3 resumed at offset 10:
  curl -N '{url}/v2/articles' -d '{{"parts": [0], "offsets": {{"3": 10}}, "fields": ["name"], "limit": 3}}'

Publish an event of your own:
  curl {url}/api/streams/articles/events -d '{{"name": "Hello"}}'

{sql}See which wikis the last hour's edits came from:
  curl '{url}/api/streams/articles/sources?since=-1h'

See each partition's offsets:
  curl {url}/api/streams

"#
    )
}
