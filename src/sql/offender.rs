//! Finds a record that has the value at which a query has failed. The worker knows only the value.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int64Type};

use super::scan::{Reader, Scan};
use crate::event::time::iso_nanos;

/// Says where the value is, as in `"total" of orders, partition 0, offset 7`.
pub async fn find(scans: Vec<Arc<Scan>>, value: &str) -> Option<String> {
    // It may also have been taken out of a column's JSON, or be the date of a time.
    let is_date = value.contains('-') && iso_nanos(value.as_bytes()).is_some();
    let quoted = serde_json::Value::from(value).to_string();
    let mut near_match = None;
    for scan in scans {
        let mut reader = Reader::new(Arc::new(scan.with_positions()), 0);
        while let Ok(Some(batch)) = reader.next().await {
            if let Some(place) = place_in(&scan, &batch, &|text| text == value) {
                return Some(place);
            }
            if near_match.is_none() {
                near_match = place_in(&scan, &batch, &|text| {
                    text.contains(&quoted) || (is_date && text.starts_with(value))
                });
            }
        }
    }
    near_match
}

fn place_in(scan: &Scan, batch: &RecordBatch, is_match: &dyn Fn(&str) -> bool) -> Option<String> {
    let (columns, [partitions, offsets]) = batch.columns().split_last_chunk()?;
    columns.iter().zip(batch.schema_ref().fields()).find_map(|(column, field)| {
        let (row, path) = first_row(column, is_match)?;
        let partition = partitions.as_primitive_opt::<Int64Type>()?.value(row);
        let offset = offsets.as_primitive_opt::<Int64Type>()?.value(row);
        let name = field.name();
        let stream = scan.stream_name();
        Some(format!("\"{name}{path}\" of {stream}, partition {partition}, offset {offset}"))
    })
}

/// Also returns the path inside the array's structs.
fn first_row(array: &dyn Array, is_match: &dyn Fn(&str) -> bool) -> Option<(usize, String)> {
    let in_elements = |elements: &dyn Array, offsets: &[i32]| {
        let (first, last) = (*offsets.first()? as usize, *offsets.last()? as usize);
        let (index, path) = first_row(&elements.slice(first, last - first), is_match)?;
        Some((offsets.partition_point(|start| *start as usize <= first + index) - 1, path))
    };
    let row = match array.data_type() {
        DataType::Utf8 => {
            array.as_string::<i32>().iter().position(|text| text.is_some_and(is_match))
        }
        DataType::Int64 => {
            let mut numbers = array.as_primitive::<Int64Type>().iter();
            numbers
                .position(|number| number.is_some_and(|n| is_match(itoa::Buffer::new().format(n))))
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            return in_elements(lists.values(), lists.value_offsets());
        }
        DataType::Map(..) => {
            return in_elements(array.as_map().values(), array.as_map().value_offsets());
        }
        DataType::Struct(fields) => {
            return fields.iter().zip(array.as_struct().columns()).find_map(|(field, member)| {
                let (row, path) = first_row(member, is_match)?;
                Some((row, format!(".{}{path}", field.name())))
            });
        }
        _ => None,
    };
    Some((row?, String::new()))
}
