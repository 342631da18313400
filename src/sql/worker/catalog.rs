//! The rows of `SHOW TABLES` and `DESCRIBE`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;

use crate::sql::protocol::StreamName;
use crate::sql::types::type_name;

pub fn tables(streams: &[StreamName]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("table_name", column(streams.iter().map(|name| &name.stream))),
        ("topic", column(streams.iter().map(|name| &name.topic))),
    ])?)
}

/// As `/api/schema` lists them.
pub fn columns(schema: &Schema) -> Result<RecordBatch> {
    let fields = schema.fields();
    Ok(RecordBatch::try_from_iter([
        ("col_name", column(fields.iter().map(|field| field.name()))),
        ("data_type", column(fields.iter().map(|field| type_name(field.data_type())))),
        ("comment", column(fields.iter().map(|_| ""))),
    ])?)
}

fn column(texts: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}
