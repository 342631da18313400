//! Turns records' headers into their column, and back.

use std::sync::Arc;

use anyhow::{Context, bail};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, LargeBinaryArray, ListArray, StringArray,
    StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use iceberg::spec::{ListType, NestedField, PrimitiveType, StructType, Type};

use super::error::Result;
use super::layout::HEADERS;
use crate::event::{Headers, text_or_hex};

const NAME: &str = "key";
const VALUE: &str = "value";

/// The field ids are placeholders, which the commit replaces.
pub fn column_type() -> Type {
    let field = |name, kind: PrimitiveType| Arc::new(NestedField::optional(0, name, kind.into()));
    let header = StructType::new(vec![
        field(NAME, PrimitiveType::String),
        field(VALUE, PrimitiveType::Binary),
    ]);
    Type::List(ListType::new(NestedField::list_element(0, Type::Struct(header), false).into()))
}

pub fn to_column(rows: &[Headers], kind: &DataType) -> Result<ArrayRef> {
    let DataType::List(element) = kind else {
        bail!("the column {HEADERS} is not weir's; drop it")
    };
    let DataType::Struct(fields) = element.data_type() else {
        bail!("the column {HEADERS} is not weir's; drop it")
    };
    let all = || rows.iter().flat_map(|headers| headers.iter());
    let names: StringArray = all().map(|(name, _)| Some(text_or_hex(name))).collect();
    let values: LargeBinaryArray = all().map(|(_, value)| value).collect();
    let children = [&names as &dyn Array, &values].into_iter().zip(fields);
    let children = children.map(|(array, field)| cast(array, field.data_type()));
    let headers = StructArray::try_new(fields.clone(), children.collect::<Result<_, _>>()?, None)?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|headers| headers.iter().count()));
    Ok(Arc::new(ListArray::try_new(element.clone(), offsets, Arc::new(headers), None)?))
}

/// Each row's headers in the form of [`Headers`].
pub fn from_column(column: &ArrayRef) -> Result<BinaryArray> {
    let parts = || {
        let lists = column.as_list_opt::<i32>()?;
        let headers = lists.values().as_struct_opt()?;
        let names = headers.column_by_name(NAME)?.as_string_opt::<i32>()?;
        Some((lists, names, headers.column_by_name(VALUE)?.as_binary_opt::<i32>()?))
    };
    let (lists, names, values) =
        parts().with_context(|| format!("the column {HEADERS} has the wrong type"))?;
    let mut rows = BinaryBuilder::new();
    let mut buffer = Vec::new();
    for bounds in lists.value_offsets().windows(2) {
        buffer.clear();
        for index in bounds[0] as usize..bounds[1] as usize {
            let value = values.is_valid(index).then(|| values.value(index));
            Headers::append(&mut buffer, names.value(index).as_bytes(), value);
        }
        rows.append_value(&buffer);
    }
    Ok(rows.finish())
}
