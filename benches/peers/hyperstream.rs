//! SQL and metadata over small records, at three sizes of topic.

use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::Args;
use crate::api::{Api, median_seconds};
use crate::events::FIRST_STAMP_MS;
use crate::kafka::{PARTITIONS, Topic};
use crate::report::{Goal, Report};
use crate::servers::Server;

const SIZES: [u32; 3] = [100_000, 1_000_000, 10_000_000];
const RECORD_BYTES: usize = 200;
const AGGREGATE: &str = "SELECT City, count(*), sum(Age) FROM bench GROUP BY City ORDER BY City";
/// Prints the median time of five runs, and then the rows.
const DUCKDB: &str = "
import duckdb, json, statistics, sys, timeit
sql = sys.argv[2].replace('bench', f\"read_ndjson('{sys.argv[1]}')\")
rows = duckdb.sql(sql).fetchall()
print(json.dumps([statistics.median(timeit.repeat(lambda: duckdb.sql(sql).fetchall(), number=1, repeat=5)), rows]))
";

/// For each size a weir whose sidecar has caught up, with an index on `Name`.
pub struct Customers {
    served: Vec<Served>,
    /// The records of the middle size.
    file: NamedTempFile,
}

struct Served {
    api: Api,
    records: u32,
    _server: Server,
    topic: Topic,
}

fn name(number: u32) -> String {
    format!("Customer {:08x}", number.wrapping_mul(0x9E37_79B1))
}

pub fn customer(number: u32) -> String {
    let (age, city, balance) =
        (18 + number * 7 % 71, number * 13 % 97, f64::from(number % 99_991) / 100.0);
    let start = format!(
        r#"{{"Name":"{}","Age":{age},"City":"City {city}","Balance":{balance:.2},"Active":{},"Note":""#,
        name(number),
        number.is_multiple_of(3)
    );
    format!(
        "{start}{}\"}}",
        &"Prefers to be written to. ".repeat(8)[..RECORD_BYTES - start.len() - 2]
    )
}

pub fn load_topic(args: &Args, records: u32) -> Result<Topic> {
    let topic = Topic::create(&args.brokers, 100)?;
    for number in 0..records {
        topic.send(
            number,
            customer(number).as_bytes(),
            Some(FIRST_STAMP_MS + i64::from(number)),
        )?;
    }
    topic.flush()?;
    Ok(topic)
}

impl Customers {
    pub fn load(args: &Args) -> Result<Self> {
        eprintln!("Loading and indexing 11 million small records");
        let serve = |records| {
            let topic = load_topic(args, records)?;
            let server = Server::weir(args, &topic)?;
            let api = Api::new(&server);
            api.index("Name")?;
            api.until_summarised()?;
            Ok(Served { api, records, _server: server, topic })
        };
        let (served, file) =
            (SIZES.into_iter().map(serve).collect::<Result<_>>()?, NamedTempFile::new()?);
        let mut lines = BufWriter::new(file.as_file());
        (0..SIZES[1]).try_for_each(|number| writeln!(lines, "{}", customer(number)))?;
        lines.into_inner().map_err(|error| error.into_error())?;
        Command::new("sync").status()?;
        // Lets the summaries reach their metadata topics.
        std::thread::sleep(Duration::from_secs(10));
        Ok(Self { served, file })
    }
}

pub fn sql(args: &Args, customers: &Customers, report: &mut Report) -> Result<()> {
    report.begin("SQL over records of 200 bytes");
    let point = |served: &Served, has_index: bool, times| {
        median_seconds(times, || {
            let wanted = name(fastrand::u32(..served.records));
            let rows = served
                .api
                .query(&format!("SELECT * FROM bench WHERE Name = '{wanted}'"), has_index)?;
            ensure!(rows.len() == 1 && rows[0]["Name"] == wanted, "{wanted} was not found");
            Ok(())
        })
    };
    let [_, million, ten_million] = &customers.served[..] else {
        anyhow::bail!("a size is missing")
    };
    let (scanned, indexed, larger) =
        (point(million, false, 5)?, point(million, true, 101)?, point(ten_million, true, 101)?);
    report.figure("weir", "point query in a million, no index, ms", 1000.0 * scanned);
    report.figure("weir", "point query in a million, indexed, ms", 1000.0 * indexed);
    report.figure("weir", "point query in ten million, indexed, ms", 1000.0 * larger);
    report.verdict("the index's gain in a million", Goal::AtLeast(50.0), scanned / indexed);
    report.verdict("indexed, ten million to one million", Goal::AtMost(2.0), larger / indexed);

    let mut rows = Vec::new();
    let own = median_seconds(5, || million.api.query(AGGREGATE, false).map(|found| rows = found))?;
    let duckdb = Command::new(&args.python)
        .args(["-c", DUCKDB])
        .arg(customers.file.path())
        .arg(AGGREGATE)
        .output()?;
    let (theirs, expected): (f64, Vec<Vec<Value>>) = serde_json::from_slice(&duckdb.stdout)
        .with_context(|| String::from_utf8_lossy(&duckdb.stderr).into_owned())?;
    let rows = rows.iter().map(|row| {
        row.as_object().into_iter().flat_map(|row| row.values().cloned()).collect::<Vec<_>>()
    });
    ensure!(rows.eq(expected), "weir and DuckDB disagree");
    report.figure("weir", "aggregate over a million, ms", 1000.0 * own);
    report.figure("DuckDB, NDJSON file", "aggregate over a million, ms", 1000.0 * theirs);
    let began = Instant::now();
    crate::kcat::kcat(args, &million.topic, million.records, &[])?;
    report.figure("kcat", "only reading the million, ms", 1000.0 * began.elapsed().as_secs_f64());
    report.verdict("aggregate, to DuckDB", Goal::AtMost(2.0), own / theirs);
    Ok(())
}

pub fn metadata(customers: &Customers, report: &mut Report) -> Result<()> {
    report.begin("Metadata of 100,000 and of ten million records");
    let cut = |records: u32, share: f64| -> Value {
        (0..PARTITIONS)
            .map(|partition| {
                (
                    partition.to_string(),
                    (f64::from(records / PARTITIONS) * (share + fastrand::f64() / 2.0)) as u64,
                )
            })
            .collect()
    };
    type Route<'a> = &'a dyn Fn(u32) -> String;
    let routes: [(&str, Route); 3] = [
        ("an event", &|records| {
            format!(
                "events/{}/{}",
                fastrand::u32(..PARTITIONS),
                fastrand::u32(..records / PARTITIONS)
            )
        }),
        ("cut", &|records| {
            format!("cut?time={}", FIRST_STAMP_MS + fastrand::i64(0..records.into()))
        }),
        ("stats of a range", &|records| {
            let [from, to] =
                [0.0, 0.5].map(|share| crate::client::encoded(&cut(records, share).to_string()));
            format!("stats?from={from}&to={to}")
        }),
    ];
    for (name, route) in routes {
        let time = |served: &Served| {
            median_seconds(301, || {
                ensure!(
                    served.api.about(&route(served.records))?["record_lag"] == json!(0),
                    "the answer lags"
                );
                Ok(())
            })
        };
        let (small, large) = (time(&customers.served[0])?, time(&customers.served[2])?);
        report.figure("weir", &format!("{name} in 100,000, ms"), 1000.0 * small);
        report.figure("weir", &format!("{name} in ten million, ms"), 1000.0 * large);
        report.verdict(
            &format!("{name}, ten million to 100,000"),
            Goal::AtMost(2.0),
            large / small,
        );
    }
    Ok(())
}
