//! `weir query`.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::time::Instant;

use anyhow::{Context, bail};
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::client::{Server, unexpected_response, with_hint};
use super::print_stderr;
use crate::outbound;

/// A long result is shown as several tables, so that it need not fit in memory.
const ROWS_PER_TABLE: usize = 1000;
const MAX_CELL_CHARS: usize = 120;
const MAX_CELL_LINES: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  weir query \"SELECT * FROM customers WHERE Name = 'Judith Gottlieb'\"
  weir query --format csv 'SELECT in_language.identifier, count(*) FROM articles GROUP BY 1'
  weir query 'SELECT name, ROWTIME FROM articles EMIT CHANGES'")]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// The records to query: hot, cold or merged
    #[arg(long, default_value = "hot")]
    set: String,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    /// Scan without the indexes
    #[arg(long)]
    no_index: bool,
    /// Give tombstones rows too
    #[arg(long)]
    tombstones: bool,
    /// The query, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    sql: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Cuts long values short
    Table,
    Json,
    Ndjson,
    Csv,
}

#[derive(Deserialize)]
struct ErrorBody {
    message: String,
    line: Option<usize>,
    column: Option<usize>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let sql = if args.sql == "-" { read_input()? } else { args.sql.clone() };
    let url = args.server.url("/api/query");
    let started = Instant::now();
    let accept = match args.format {
        Format::Json => "application/json",
        Format::Table | Format::Ndjson => "application/x-ndjson",
        Format::Csv => "text/csv",
    };
    let mut body = json!({"sql": sql, "set": args.set, "index": !args.no_index});
    if args.tombstones {
        body["tombstones"] = true.into();
    }
    let response = args
        .server
        .post(&outbound::agent(None), &url)
        .header("accept", accept)
        .content_type("application/json")
        .send(body.to_string());
    let (head, mut body) = response
        .with_context(|| {
            format!("cannot reach {url}; is weir running there? Give its address with --url")
        })?
        .into_parts();
    if !head.status.is_success() {
        let error_body = serde_json::from_str(&body.read_to_string()?);
        let error_body = error_body.map_err(|_| unexpected_response(&url, head.status))?;
        bail!(with_hint(head.status.as_u16(), &format_sql_error(&sql, &error_body)));
    }

    if let Some(count) = head.headers.get("weir-records-undecodable") {
        print_stderr(format_args!(
            "warning: {} or more records cannot be decoded, and have no rows; weir's log has the cause",
            String::from_utf8_lossy(count.as_bytes())
        ));
    }
    let mut body = BufReader::new(body.into_reader());
    let is_following = head.headers.contains_key("weir-emit-changes");
    let outcome = match args.format {
        _ if is_following && args.format != Format::Csv => copy_lines(body),
        Format::Table => {
            let planned = head
                .headers
                .get("weir-records-planned")
                .and_then(|count| count.to_str().ok())
                .unwrap_or("?");
            print_result(body, planned, started)
        }
        _ => io::copy(&mut body, &mut io::stdout()).map(drop),
    };
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("the result is incomplete; weir's log has the cause"),
    }
}

/// Prints the rows as tables, and a summary on standard error.
fn print_result(body: impl BufRead, planned: &str, started: Instant) -> io::Result<()> {
    let rows = print_tables(body)?;
    let noun = if rows == 1 { "row" } else { "rows" };
    let seconds = started.elapsed().as_secs_f64();
    print_stderr(format_args!("{rows} {noun} in {seconds:.3} s; records planned: {planned}"));
    Ok(())
}

fn read_input() -> io::Result<String> {
    let mut sql = String::new();
    // Windows PowerShell writes UTF-16.
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(io::stdin())
        .read_to_string(&mut sql)?;
    // With carriage returns alone, a comment would swallow the rest of the query.
    Ok(if sql.contains('\n') { sql } else { sql.replace('\r', "\n") })
}

/// The error message, followed by the offending line of SQL with a caret under the error.
fn format_sql_error(sql: &str, error_body: &ErrorBody) -> String {
    let line = error_body.line.and_then(|line| sql.lines().nth(line.saturating_sub(1)));
    let Some((line, column)) = line.zip(error_body.column) else {
        return error_body.message.clone();
    };
    let skipped = column.saturating_sub(61);
    let shown: String = line.chars().skip(skipped).take(MAX_CELL_CHARS).collect();
    let indent: String = shown
        .chars()
        .take(column.saturating_sub(1 + skipped))
        .map(|character| if character == '\t' { character } else { ' ' })
        .collect();
    format!("{}\n  {shown}\n  {indent}^", error_body.message)
}

/// Copies lines to standard output, without the heartbeats.
fn copy_lines(body: impl BufRead) -> io::Result<()> {
    body.lines().try_for_each(|line| match line?.trim_start() {
        "" => Ok(()),
        line => writeln!(io::stdout(), "{line}"),
    })
}

/// Returns how many rows there were.
fn print_tables(body: impl BufRead) -> io::Result<usize> {
    let mut lines = body.lines().peekable();
    let mut count = 0;
    while lines.peek().is_some() {
        let mut table = Table::new();
        table.load_preset(if io::stdout().is_terminal() {
            presets::UTF8_FULL_CONDENSED
        } else {
            presets::ASCII_FULL_CONDENSED
        });
        table.set_content_arrangement(ContentArrangement::Disabled);
        for line in lines.by_ref().take(ROWS_PER_TABLE) {
            let row: Map<String, Value> = serde_json::from_str(&line?)?;
            if table.is_empty() {
                table.set_header(row.keys().map(|name| format_cell(name)));
            }
            table.add_row(row.values().map(|value| match value {
                Value::String(text) => comfy_table::Cell::new(format_cell(text)),
                Value::Null => comfy_table::Cell::new("NULL"),
                Value::Number(number) => {
                    comfy_table::Cell::new(number).set_alignment(CellAlignment::Right)
                }
                other => comfy_table::Cell::new(format_cell(&other.to_string())),
            }));
            count += 1;
        }
        writeln!(io::stdout(), "{table}")?;
    }
    Ok(count)
}

/// Truncates a cell's width and height, and escapes control characters so that an event's text
/// cannot control the terminal.
fn format_cell(text: &str) -> String {
    let mut shown = String::new();
    for line in text.lines().take(MAX_CELL_LINES) {
        for character in line.chars().take(MAX_CELL_CHARS) {
            if character.is_control() {
                shown.extend(character.escape_default())
            } else {
                shown.push(character)
            }
        }
        if line.chars().nth(MAX_CELL_CHARS).is_some() {
            shown.push('…');
        }
        shown.push('\n');
    }
    if text.lines().nth(MAX_CELL_LINES).is_some() {
        shown.push('…');
    }
    shown.trim_end_matches('\n').to_owned()
}
