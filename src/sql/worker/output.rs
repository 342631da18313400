//! Renders a query's rows as JSON, NDJSON or CSV.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures_util::{FutureExt, StreamExt};

use super::connection::Connection;
use crate::event::{escape_line_separators, walk};
use crate::sql::protocol::{RowFormat, WorkerResponse};

const CHUNK_BYTES: usize = 128 << 10;

pub struct Output<'a> {
    connection: &'a Connection,
    format: RowFormat,
    names: Vec<String>,
    options: EncoderOptions,
    has_rows: bool,
    chunk: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(connection: &'a Connection, format: RowFormat, names: Vec<String>) -> Self {
        let options = EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_timestamp_format("%Y-%m-%dT%H:%M:%S%.fZ".to_owned())
            .with_encoder_factory(Arc::new(NonFinite));
        Self { connection, format, names, options, has_rows: false, chunk: Vec::new() }
    }

    pub async fn write_all(mut self, mut batches: SendableRecordBatchStream) -> Result<()> {
        loop {
            // Flush before waiting, so that finished rows reach the client at once.
            let next = match batches.next().now_or_never() {
                Some(next) => next,
                None => {
                    self.flush();
                    batches.next().await
                }
            };
            let Some(batch) = next.transpose()? else { break };
            self.write(&batch)?;
        }
        match (self.format, self.has_rows) {
            (RowFormat::Json, true) => self.chunk.extend(b"]\n"),
            (RowFormat::Json, false) => self.chunk.extend(b"[]\n"),
            (RowFormat::Csv, false) => self.write_header()?,
            _ => {}
        }
        self.flush();
        Ok(())
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = self.options.clone();
        let fields = batch.schema_ref().fields();
        let encoders = fields
            .iter()
            .zip(batch.columns())
            .map(|(field, column)| make_encoder(field, column, &options));
        let mut encoders = encoders.collect::<Result<Vec<_>, _>>()?;
        let keys: Vec<_> = self
            .names
            .iter()
            .map(|name| format!("{}:", serde_json::Value::from(&**name)))
            .collect();
        for row in 0..batch.num_rows() {
            let is_first = !std::mem::replace(&mut self.has_rows, true);
            match self.format {
                RowFormat::Csv if is_first => self.write_header()?,
                RowFormat::Json => self.chunk.extend(if is_first { &b"["[..] } else { b",\n" }),
                _ => {}
            }
            if self.format == RowFormat::Csv {
                let cells = encoders
                    .iter_mut()
                    .zip(fields)
                    .map(|(encoder, field)| cell(encoder, row, field.data_type()));
                self.write_record(cells)?;
            } else {
                self.write_object(&keys, &mut encoders, row);
            }
            if self.chunk.len() >= CHUNK_BYTES {
                self.flush();
            }
        }
        Ok(())
    }

    fn write_object(&mut self, keys: &[String], encoders: &mut [NullableEncoder], row: usize) {
        self.chunk.push(b'{');
        for (index, (key, encoder)) in keys.iter().zip(encoders).enumerate() {
            if index > 0 {
                self.chunk.push(b',');
            }
            self.chunk.extend_from_slice(key.as_bytes());
            if encoder.is_null(row) {
                self.chunk.extend(b"null")
            } else {
                encoder.encode(row, &mut self.chunk)
            }
        }
        self.chunk.extend(if self.format == RowFormat::Ndjson { &b"}\n"[..] } else { b"}" });
    }

    fn write_header(&mut self) -> Result<()> {
        self.write_record(
            self.names.clone().into_iter().map(|name| escape_formula(name.into_bytes())),
        )
    }

    fn write_record(&mut self, cells: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut writer =
            csv::WriterBuilder::new().buffer_capacity(1024).from_writer(&mut self.chunk);
        writer.write_record(cells).map_err(std::io::Error::from)?;
        Ok(writer.flush()?)
    }

    fn flush(&mut self) {
        if !self.chunk.is_empty() {
            let escaped = match self.format {
                RowFormat::Csv => None,
                RowFormat::Json | RowFormat::Ndjson => escape_line_separators(&self.chunk),
            };
            self.connection.send(&WorkerResponse::Rows, escaped.as_ref().unwrap_or(&self.chunk));
            self.chunk.clear();
        }
    }
}

/// Renders a CSV cell. Null is empty, and an object or array is written as JSON.
fn cell(encoder: &mut NullableEncoder, row: usize, kind: &DataType) -> Vec<u8> {
    let mut json = Vec::new();
    if !encoder.is_null(row) {
        encoder.encode(row, &mut json);
    }
    match json.first() {
        Some(b'"') if kind.is_numeric() => walk::unquote(&json).into_owned(),
        Some(b'"') => escape_formula(walk::unquote(&json).into_owned()),
        _ => json,
    }
}

/// Keeps a spreadsheet from running the text as a formula.
fn escape_formula(mut text: Vec<u8>) -> Vec<u8> {
    let is_number = || {
        std::str::from_utf8(&text).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite))
    };
    if matches!(text.first(), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')) && !is_number() {
        text.insert(0, b'\'');
    }
    text
}

/// Writes NaN and the infinities as strings. JSON has no such numbers, and Arrow would write null.
#[derive(Debug)]
struct NonFinite;

struct Floats(ArrayRef);

impl EncoderFactory for NonFinite {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let floats = cast(array, &DataType::Float64)?;
        if floats.as_primitive::<Float64Type>().values().iter().all(|value| value.is_finite()) {
            return Ok(None);
        }
        Ok(Some(NullableEncoder::new(Box::new(Floats(floats)), array.nulls().cloned())))
    }
}

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let value = match self.0.as_primitive::<Float64Type>().value(row) {
            f64::INFINITY => "Infinity".into(),
            f64::NEG_INFINITY => "-Infinity".into(),
            value if value.is_nan() => "NaN".into(),
            value => serde_json::Value::from(value),
        };
        out.extend(value.to_string().bytes());
    }
}
