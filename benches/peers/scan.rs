//! The work that each record costs, on one core.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir::event::{Clause, Event, Filter, Path, Projection, Tags};

use crate::report::{Goal, Report};

pub fn run(articles: &[Vec<u8>], report: &mut Report) -> Result<()> {
    report.begin("Scan, filter, project and tag articles, fully validating");
    let mut out = Vec::new();
    let tree = megabytes_a_second(articles, &mut out, |article, out| {
        Ok(serde_json::to_writer(out, &serde_json::from_slice::<serde_json::Value>(article)?)?)
    })?;
    report.figure("serde_json", "parse and serialise, MB/s", tree);
    let members = megabytes_a_second(articles, &mut out, |article, _| {
        sonic_rs::to_object_iter(article)
            .try_for_each(|member| member.map(|member| drop(black_box(member))))?;
        Ok(())
    })?;
    report.figure("sonic-rs", "validate and list the members only, MB/s", members);

    // Every article passes, so that every one is written.
    let filter = Filter::new(
        Clause::parse_list(&"in_language.identifier!=none".into()).map_err(anyhow::Error::msg)?,
    )?;
    for (name, fields) in
        [("whole", &[][..]), ("three fields", &["name", "identifier", "version.editor.name"])]
    {
        let projection = Projection::new(
            &fields.iter().map(|field| Path::parse(field)).collect::<Result<Vec<_>, _>>()?,
        );
        let speed = megabytes_a_second(articles, &mut out, |article, out| {
            let event = Event::scan(
                article,
                Some(Tags { partition: 3, offset: 41, timestamp_ms: 1_767_323_045_678 }),
                128,
            )?;
            ensure!(filter.matches(&event), "an article was filtered out");
            projection.write_line(&event, out);
            Ok(())
        })?;
        report.figure("weir", &format!("{name}, MB/s"), speed);
        report.verdict(&format!("{name}, to serde_json"), Goal::AtLeast(6.0), speed / tree);
    }
    Ok(())
}

fn megabytes_a_second(
    articles: &[Vec<u8>],
    out: &mut Vec<u8>,
    work: impl Fn(&[u8], &mut Vec<u8>) -> Result<()>,
) -> Result<f64> {
    let (began, mut bytes) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(1) {
        for article in articles {
            out.clear();
            work(black_box(article), out)?;
            black_box(&out);
            bytes += article.len();
        }
    }
    Ok(bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
}
