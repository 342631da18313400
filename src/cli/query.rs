//! `weir query`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::time::Instant;

use anyhow::{Context, bail};
use comfy_table::{Cell, CellAlignment, ContentArrangement, Table, presets};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::client::{Server, unexpected_response, with_hint};
use super::print_stderr;
use crate::event::{Event, walk};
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
    /// The value of $NAME in the query: a number, true, false, null, a JSON string or list, or else
    /// text
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, Box<RawValue>)>,
    /// In CSV, put no ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    no_escape_formulas: bool,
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
    /// Arrow's IPC stream
    Arrow,
}

/// Leaves out what is not asked for, which an older server would refuse.
#[derive(Serialize)]
struct RequestBody<'a> {
    sql: &'a str,
    set: &'a str,
    index: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    tombstones: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    escape_formulas: Option<bool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    params: BTreeMap<&'a str, &'a RawValue>,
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
        Format::Arrow => "application/vnd.apache.arrow.stream",
    };
    if args.format == Format::Arrow && io::stdout().is_terminal() {
        bail!("--format arrow is binary; redirect it to a file or a program");
    }
    let body = RequestBody {
        sql: &sql,
        set: &args.set,
        index: !args.no_index,
        tombstones: args.tombstones.then_some(true),
        escape_formulas: args.no_escape_formulas.then_some(false),
        params: args.params.iter().map(|(name, json)| (name.as_str(), &**json)).collect(),
    };
    let response = args
        .server
        .post(&outbound::agent(None), &url)
        .header("accept", accept)
        .content_type("application/json")
        .send(serde_json::to_string(&body)?);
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

fn parse_param(text: &str) -> Result<(String, Box<RawValue>), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    let json = serde_json::from_str(value).or_else(|_| to_raw_value(value));
    Ok((name.trim_start_matches('$').to_owned(), json.map_err(|error| error.to_string())?))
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
            // A JSON library would round long numbers.
            let line = line?;
            let row = Event::scan(line.as_bytes(), None, usize::MAX).map_err(io::Error::other)?;
            if table.is_empty() {
                table.set_header(row.stored_members().map(|(name, _)| cell(name)));
            }
            table.add_row(row.stored_members().map(|(_, value)| cell(value)));
            count += 1;
        }
        writeln!(io::stdout(), "{table}")?;
    }
    Ok(count)
}

fn cell(json: &[u8]) -> Cell {
    let text = |bytes: &[u8]| format_cell(&String::from_utf8_lossy(bytes));
    match json.first() {
        Some(b'"') => Cell::new(text(&walk::unquote(json))),
        Some(b'n') => Cell::new("NULL"),
        Some(b'-' | b'0'..=b'9') => Cell::new(text(json)).set_alignment(CellAlignment::Right),
        _ => Cell::new(text(json)),
    }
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
