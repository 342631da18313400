//! What it costs to replay articles from Avro, beside the same ones as JSON.

use std::path::Path;

use anyhow::{Context, Result};
use apache_avro::Schema;
use axum::http::{StatusCode, Uri};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::Args;
use crate::kafka::Topic;
use crate::replay::cpu_to_read_all;
use crate::report::{Goal, Report};
use crate::servers::Server;

const JSON_BYTES: usize = 1_000_000_000;

struct Sample {
    /// `ids` has the registry's answer for each id, and `subjects` the ids of each subject's versions.
    registry: Value,
    /// Each as Avro and as JSON.
    records: Vec<(Vec<u8>, Vec<u8>)>,
}

pub async fn run(args: &Args, articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin("Replay of 1 GB of articles, from Avro and from JSON");
    let Sample { registry, records } = match &args.avro {
        Some(folder) => Sample::read(folder)?,
        None => Sample::of(articles)?,
    };
    let topics = [Topic::create(&args.brokers, 20)?, Topic::create(&args.brokers, 20)?];
    let (mut count, mut bytes) = (0, 0);
    for (avro, json) in records.iter().cycle() {
        if bytes >= JSON_BYTES {
            break;
        }
        topics[0].send(count, avro, None)?;
        topics[1].send(count, json, None)?;
        count += 1;
        bytes += json.len();
    }
    topics.iter().try_for_each(Topic::flush)?;
    std::process::Command::new("sync").status()?;

    let config = tempfile::NamedTempFile::new()?;
    std::fs::write(&config, format!("schema_registry.url = \"{}\"", serve_registry(registry)?))?;
    let avro =
        Server::weir_with(args, &topics[0], &["--config", &config.path().to_string_lossy()])?;
    let json = Server::weir(args, &topics[1])?;
    for server in [&avro, &json] {
        cpu_to_read_all(server, "", count).await?;
    }
    for (name, options, goal) in [("whole", "", 1.3), ("two fields", "fields=name,identifier", 1.0)]
    {
        let from_avro = cpu_to_read_all(&avro, options, count).await?;
        let from_json = cpu_to_read_all(&json, options, count).await?;
        report.figure("Avro", &format!("{name}: CPU, s"), from_avro);
        report.figure("JSON", &format!("{name}: CPU, s"), from_json);
        report.verdict(
            &format!("{name}: Avro's CPU, to JSON's"),
            Goal::AtMost(goal),
            from_avro / from_json,
        );
    }
    Ok(())
}

impl Sample {
    fn read(folder: &Path) -> Result<Self> {
        let read = |name| {
            std::fs::read_to_string(folder.join(name))
                .with_context(|| format!("cannot read {name}"))
        };
        let mut records = Vec::new();
        for line in read("records.ndjson")?.lines() {
            let record: Value = serde_json::from_str(line)?;
            if !record["expected"].is_null() {
                let avro =
                    STANDARD.decode(record["value"].as_str().context("a record has no value")?)?;
                records.push((avro, serde_json::to_vec(&record["expected"])?));
            }
        }
        Ok(Self { registry: serde_json::from_str(&read("registry.json")?)?, records })
    }

    /// The articles' names and texts.
    fn of(articles: &[Vec<u8>]) -> Result<Self> {
        let names = ["name", "url", "abstract", "html", "wikitext"];
        let mut fields = vec![json!({"name": "identifier", "type": "long"})];
        fields.extend(names.map(|name| json!({"name": name, "type": "string"})));
        let schema = json!({"type": "record", "name": "Page", "fields": fields});
        let parsed = Schema::parse(&schema)?;
        let mut records = Vec::new();
        for article in articles {
            let article: Value = serde_json::from_slice(article)?;
            let mut page = json!({"identifier": article["identifier"].as_i64().unwrap_or(0)});
            for name in names {
                page[name] = article[name]
                    .as_str()
                    .or(article["article_body"][name].as_str())
                    .unwrap_or("")
                    .into();
            }
            let value = apache_avro::types::Value::from(page.clone()).resolve(&parsed)?;
            let avro =
                [&[0, 0, 0, 0, 1], &apache_avro::to_avro_datum(&parsed, value)?[..]].concat();
            records.push((avro, serde_json::to_vec(&page)?));
        }
        Ok(Self { registry: json!({"ids": {"1": {"schema": schema.to_string()}}}), records })
    }
}

/// Returns its URL. It has a thread of its own, since the benchmark blocks while it waits for weir.
fn serve_registry(registry: Value) -> Result<String> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}", listener.local_addr()?);
    let answer = move |uri: Uri| {
        let id = match uri.path().split('/').collect::<Vec<_>>()[..] {
            ["", "schemas", "ids", id] => id.to_owned(),
            ["", "subjects", subject, "versions", version] => {
                let index = version.parse::<usize>().unwrap_or(0).wrapping_sub(1);
                registry["subjects"][subject][index].to_string()
            }
            _ => String::new(),
        };
        let found = &registry["ids"][id];
        let status = if found.is_null() { StatusCode::NOT_FOUND } else { StatusCode::OK };
        std::future::ready((status, found.to_string()))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            axum::serve(listener, axum::Router::new().fallback(answer)).await
        })
    });
    Ok(url)
}
