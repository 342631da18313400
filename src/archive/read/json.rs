//! Writes rows of typed columns as JSON.

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListArray, StringArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef};

use crate::archive::error::Result;

/// A column that is downcast to its type once, instead of for each row.
pub struct Column<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Text(&'a StringArray),
    Long(&'a Int64Array),
    Double(&'a Float64Array),
    Boolean(&'a BooleanArray),
    /// Each child column with its quoted name and a colon.
    Object(Vec<(String, Column<'a>)>),
    List(&'a ListArray, Box<Column<'a>>),
}

impl<'a> Column<'a> {
    pub fn object(fields: impl Iterator<Item = (&'a FieldRef, &'a ArrayRef)>) -> Result<Self> {
        let fields = fields.map(|(field, array)| {
            Ok((serde_json::to_string(field.name())? + ":", Self::new(array)?))
        });
        Ok(Self { nulls: None, values: Values::Object(fields.collect::<Result<_>>()?) })
    }

    fn new(array: &'a ArrayRef) -> Result<Self> {
        let values = match array.data_type() {
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Int64 => Values::Long(array.as_primitive()),
            DataType::Float64 => Values::Double(array.as_primitive()),
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Struct(fields) => {
                Self::object(fields.iter().zip(array.as_struct().columns()))?.values
            }
            DataType::List(_) => {
                Values::List(array.as_list(), Box::new(Self::new(array.as_list::<i32>().values())?))
            }
            other => anyhow::bail!("a column has the type {other}, which weir never writes"),
        };
        Ok(Self { nulls: array.nulls(), values })
    }

    pub fn write(&self, row: usize, json: &mut Vec<u8>) -> serde_json::Result<()> {
        match &self.values {
            _ if self.is_null(row) => serde_json::to_writer(json, &()),
            Values::Text(texts) => serde_json::to_writer(json, texts.value(row)),
            Values::Long(numbers) => serde_json::to_writer(json, &numbers.value(row)),
            Values::Double(numbers) => match numbers.value(row) {
                // Only hidden events may have made this a column of doubles, so write whole numbers
                // as integers.
                number if is_whole(number) => serde_json::to_writer(json, &(number as i64)),
                number => serde_json::to_writer(json, &number),
            },
            Values::Boolean(flags) => serde_json::to_writer(json, &flags.value(row)),
            Values::Object(fields) => {
                let present = fields.iter().filter(|(_, column)| !column.is_null(row));
                enclose(*b"{}", present, json, |(name, column), json| {
                    json.extend_from_slice(name.as_bytes());
                    column.write(row, json)
                })
            }
            Values::List(lists, element) => {
                let offsets = lists.value_offsets();
                enclose(*b"[]", offsets[row]..offsets[row + 1], json, |index, json| {
                    element.write(index as usize, json)
                })
            }
        }
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }
}

fn enclose<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    json: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    json.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            json.push(b',');
        }
        write(item, json)?;
    }
    json.push(close);
    Ok(())
}

/// Whether the number can be written as an integer. False for -0.0, which would lose its sign.
fn is_whole(number: f64) -> bool {
    number.abs() <= (1u64 << 53) as f64 && number.to_bits() == (number as i64 as f64).to_bits()
}
