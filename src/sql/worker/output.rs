//! Renders a query's rows as JSON, NDJSON, CSV or Arrow.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::connection::Connection;
use super::json_encoding;
use crate::event::{escape_line_separators, walk};
use crate::sql::protocol::{OutputOptions, RowFormat, WorkerResponse};
use crate::sql::types::type_name;

const CHUNK_BYTES: usize = 128 << 10;

pub struct Output<'a> {
    connection: &'a Connection,
    options: OutputOptions,
    /// With the names that the client sees.
    schema: SchemaRef,
    json: EncoderOptions,
    arrow: Option<StreamWriter<Vec<u8>>>,
    has_rows: bool,
    chunk: Vec<u8>,
}

/// The schema of a result with these names for its columns.
pub fn result_schema(names: Vec<String>, planned: &Schema) -> SchemaRef {
    let fields = names.into_iter().zip(planned.fields()).map(|(name, field)| {
        // Older Arrow libraries lack string views.
        let kind = if field.data_type().is_string() { &DataType::Utf8 } else { field.data_type() };
        Field::new(name, kind.clone(), true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl<'a> Output<'a> {
    pub fn new(
        connection: &'a Connection,
        options: OutputOptions,
        schema: SchemaRef,
        has_local_times: bool,
    ) -> Self {
        let json = json_encoding::options(has_local_times);
        Self { connection, options, schema, json, arrow: None, has_rows: false, chunk: Vec::new() }
    }

    pub async fn write_all(mut self, mut batches: SendableRecordBatchStream) -> Result<()> {
        self.write_start()?;
        loop {
            // Flush before waiting, so that finished rows reach the client at once. The start waits
            // for a row, since the server sends the status with it.
            let next = match batches.next().now_or_never() {
                Some(next) => next,
                None => {
                    if self.has_rows {
                        self.flush();
                    }
                    batches.next().await
                }
            };
            let Some(batch) = next.transpose()? else { break };
            if batch.num_rows() > 0 {
                self.write(&batch)?;
            }
        }
        if let Some(writer) = self.arrow.take() {
            self.chunk.extend(writer.into_inner()?);
        } else if self.options.format == RowFormat::Json {
            self.chunk.extend(if self.options.has_types { &b"]}\n"[..] } else { b"]\n" });
        }
        self.flush();
        Ok(())
    }

    fn write_start(&mut self) -> Result<()> {
        let schema = self.schema.clone();
        let describe =
            |field: &Field| json!({"name": field.name(), "type": type_name(field.data_type())});
        let columns: Value = schema.fields().iter().map(|field| describe(field)).collect();
        match (self.options.format, self.options.has_types) {
            (RowFormat::Json, false) => self.chunk.push(b'['),
            (RowFormat::Json, true) => {
                self.chunk.extend(format!("{{\"columns\":{columns},\n\"rows\":[").bytes())
            }
            (RowFormat::Ndjson, false) => {}
            (RowFormat::Ndjson, true) => {
                self.chunk.extend(format!("{{\"columns\":{columns}}}\n").bytes())
            }
            (RowFormat::Csv, _) => {
                let names =
                    schema.fields().iter().map(|field| self.text_cell(field.name().clone().into()));
                self.write_record(names.collect())?;
            }
            (RowFormat::Arrow, _) => self.arrow = Some(StreamWriter::try_new(Vec::new(), &schema)?),
        }
        Ok(())
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(writer) = &mut self.arrow else { return self.write_text(batch) };
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        writer.write(&RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &options,
        )?)?;
        self.chunk.append(writer.get_mut());
        self.has_rows = true;
        self.flush();
        Ok(())
    }

    fn write_text(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = self.json.clone();
        let fields = batch.schema_ref().fields();
        let encoders = fields
            .iter()
            .zip(batch.columns())
            .map(|(field, column)| make_encoder(field, column, &options));
        let mut encoders = encoders.collect::<Result<Vec<_>, _>>()?;
        let names = self.schema.fields().iter();
        let keys: Vec<_> =
            names.map(|field| format!("{}:", Value::from(&**field.name()))).collect();
        for row in 0..batch.num_rows() {
            if self.options.format == RowFormat::Csv {
                let cells = encoders
                    .iter_mut()
                    .zip(fields)
                    .map(|(encoder, field)| self.cell(encoder, row, field.data_type()));
                self.write_record(cells.collect())?;
            } else {
                if self.options.format == RowFormat::Json && self.has_rows {
                    self.chunk.extend(b",\n");
                }
                self.write_object(&keys, &mut encoders, row);
            }
            self.has_rows = true;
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
        self.chunk.extend(if self.options.format == RowFormat::Ndjson {
            &b"}\n"[..]
        } else {
            b"}"
        });
    }

    fn write_record(&mut self, cells: Vec<Vec<u8>>) -> Result<()> {
        let mut writer =
            csv::WriterBuilder::new().buffer_capacity(1024).from_writer(&mut self.chunk);
        writer.write_record(cells).map_err(std::io::Error::from)?;
        Ok(writer.flush()?)
    }

    /// Renders a CSV cell. Null is empty, and an object or array is written as JSON.
    fn cell(&self, encoder: &mut NullableEncoder, row: usize, kind: &DataType) -> Vec<u8> {
        let mut json = Vec::new();
        if !encoder.is_null(row) {
            encoder.encode(row, &mut json);
        }
        match json.first() {
            Some(b'"') if kind.is_numeric() => walk::unquote(&json).into_owned(),
            Some(b'"') => self.text_cell(walk::unquote(&json).into_owned()),
            _ => json,
        }
    }

    fn text_cell(&self, text: Vec<u8>) -> Vec<u8> {
        if self.options.escapes_formulas { escape_formula(text) } else { text }
    }

    fn flush(&mut self) {
        let send = |bytes: &[u8]| self.connection.send(&WorkerResponse::Rows, bytes);
        match self.options.format {
            _ if self.chunk.is_empty() => {}
            RowFormat::Arrow => self.chunk.chunks(CHUNK_BYTES).for_each(send),
            RowFormat::Csv => send(&self.chunk),
            RowFormat::Json | RowFormat::Ndjson => {
                send(escape_line_separators(&self.chunk).as_ref().unwrap_or(&self.chunk));
            }
        }
        self.chunk.clear();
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
