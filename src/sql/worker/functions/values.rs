//! Functions that turn a value into another type.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, StringArray, StructArray, make_array,
    new_empty_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, is_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{exec_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::ReturnFieldArgs;
use datafusion::logical_expr::simplify::ExprSimplifyResult;
use ring::digest;

use super::json::MAX_DEPTH;
use super::{Function, first_type, map_texts, returns_text, texts};
use crate::event::schema::Type;
use crate::event::{compact, walk};
use crate::sql::QueryError;
use crate::sql::builder::Builder;
use crate::sql::protocol::excerpt;
use crate::sql::types::{arrow_type, type_name};

pub const ALL: &[&Function] = &[
    &PARSE,
    &UNROUNDED,
    &MIXED_LENGTH,
    &NAMED,
    &OPAQUE,
    &AS_DECLARED,
    &ROW,
    &ROW_OR_NULL,
    &NULL_MEMBERS,
    &SHA1,
    &SHA2,
];

/// `(text, type)`: reads the text of a mixed column as a [`Type`], which is given as JSON.
pub static PARSE: Function = Function::new("weir_parse", 2, parsed_type, parse);

/// The text, unless it is an integer that a double would round.
pub static UNROUNDED: Function =
    Function::new("weir_unrounded", 1, returns_text, |arguments, _| {
        map_texts(&arguments[0], |text| match text.parse::<i128>() {
            Ok(integer) if integer as f64 as i128 != integer => {
                let advice = "use CAST(x AS BIGINT), or CAST(x AS DOUBLE) to accept that";
                let problem = format!("{text} would be rounded as a double; {advice}");
                Err(QueryError::new(problem).with_value(text).into())
            }
            _ => Ok(Some(text.to_owned())),
        })
    });

/// `length` for a column in which some values are arrays.
pub static MIXED_LENGTH: Function = Function::new(
    "weir_length",
    1,
    |_| Ok(DataType::Int64),
    |arguments, _| {
        let length = |text: &str| match compact(text, MAX_DEPTH) {
            Some(json) if json.starts_with(b"[") => walk::elements(&json).count() as i64,
            _ => text.chars().count() as i64,
        };
        let texts = texts(&arguments[0])?;
        Ok(Arc::new(texts.iter().map(|text| text.map(length)).collect::<Int64Array>()))
    },
);

/// `(value, label)`: the value, under a name that has the label in it.
pub static NAMED: Function = Function {
    simplify: Some(|mut arguments, _| Ok(ExprSimplifyResult::Simplified(arguments.swap_remove(0)))),
    ..Function::new("weir_named", 2, first_type, |arguments, _| Ok(arguments[0].clone()))
};

/// The value, in a form that the optimizer cannot see through.
pub static OPAQUE: Function =
    Function::new("weir_opaque", 1, first_type, |arguments, _| Ok(arguments[0].clone()));

/// The value, in the type that its function has declared.
pub static AS_DECLARED: Function =
    Function::new("weir_as_declared", 1, first_type, |arguments, to| Ok(cast(&arguments[0], to)?));

/// Bytes that are equal if the arguments are, and are never null.
pub static ROW: Function = Function::new(
    "weir_row",
    1,
    |_| Ok(DataType::Binary),
    |arguments, _| Ok(Arc::new(rows(arguments)?)),
);

/// As [`ROW`] for any number of arguments, but null if one of them is.
pub static ROW_OR_NULL: Function = Function {
    arguments: None,
    ..Function::new(
        "weir_row_or_null",
        1,
        |_| Ok(DataType::Binary),
        |arguments, _| {
            let both = |all: Option<NullBuffer>, array: &ArrayRef| {
                NullBuffer::union(all.as_ref(), array.logical_nulls().as_ref())
            };
            let nulls = arguments.iter().fold(None, both);
            Ok(make_array(rows(arguments)?.into_data().into_builder().nulls(nulls).build()?))
        },
    )
};

/// Makes the fields of a null struct null too, since DataFusion reads them without a check.
pub static NULL_MEMBERS: Function =
    Function::new("weir_null_members", 1, first_type, |arguments, _| null_members(&arguments[0]));

static SHA1: Function = Function::new("sha1", 1, returns_text, |arguments, _| {
    hex_digests(&arguments[0], &digest::SHA1_FOR_LEGACY_USE_ONLY)
});

/// As in Spark.
static SHA2: Function = Function::new("sha2", 2, returns_text, |arguments, _| {
    let lengths = texts(&arguments[1])?;
    let first = lengths.iter().next().unwrap_or(Some("256"));
    match first {
        _ if lengths.iter().any(|length| length != first) => {
            exec_err!("the length of sha2 must be a constant")
        }
        Some("0" | "256") => hex_digests(&arguments[0], &digest::SHA256),
        Some("384") => hex_digests(&arguments[0], &digest::SHA384),
        Some("512") => hex_digests(&arguments[0], &digest::SHA512),
        _ => exec_err!("the length of sha2 is 256, 384 or 512"),
    }
});

fn type_from(json: Option<&str>) -> Result<Type> {
    serde_json::from_str(json.unwrap_or_default()).map_err(|error| plan_datafusion_err!("{error}"))
}

fn parsed_type(arguments: &ReturnFieldArgs) -> Result<DataType> {
    let json = arguments.scalar_arguments[1].and_then(|json| json.try_as_str()?);
    Ok(arrow_type(&type_from(json)?))
}

fn parse(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let Some(json) = texts(&arguments[1])?.iter().next().map(|json| json.map(str::to_owned)) else {
        return Ok(new_empty_array(to));
    };
    let kind = type_from(json.as_deref())?;
    let mut builder = Builder::new(&kind);
    for text in &texts(&arguments[0])? {
        let json = text.map_or_else(|| b"null".to_vec(), |text| as_json(text, &kind));
        if builder.add(&json, &mut 0).is_err() {
            let text = text.unwrap_or_default();
            let advice = if to.is_numeric() {
                "TRY_CAST(x AS DOUBLE) makes such values null"
            } else {
                "the operators -> and ->> read any JSON"
            };
            let problem =
                format!("cannot read '{}' as a {}; {advice}", excerpt(text), type_name(to));
            return Err(QueryError::new(problem).with_value(text).into());
        }
    }
    Ok(builder.finish()?)
}

/// As in filters, a value that is no array counts as an array of one.
fn as_json(text: &str, kind: &Type) -> Vec<u8> {
    let json = compact(text, MAX_DEPTH)
        .unwrap_or_else(|| serde_json::Value::from(text).to_string().into());
    if matches!(kind, Type::Array(_)) && !json.starts_with(b"[") {
        return [b"[", &*json, b"]"].concat();
    }
    json
}

fn rows(arguments: &[ArrayRef]) -> Result<BinaryArray> {
    let fields = arguments.iter().map(|array| SortField::new(array.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(arguments)?.try_into_binary()?)
}

fn null_members(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(structs) = array.as_struct_opt() else { return Ok(array.clone()) };
    let is_absent = is_null(structs)?;
    let members = structs.columns().iter().map(|member| null_members(&nullif(member, &is_absent)?));
    let members = members.collect::<Result<_>>()?;
    let (fields, nulls) = (structs.fields().clone(), structs.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(fields, members, nulls, structs.len())?))
}

fn hex_digests(array: &ArrayRef, algorithm: &'static digest::Algorithm) -> Result<ArrayRef> {
    let bytes = match array.data_type() {
        DataType::Binary => array.clone(),
        _ => cast(&texts(array)?, &DataType::Binary)?,
    };
    let digest = |bytes: Option<&[u8]>| Some(hex::encode(digest::digest(algorithm, bytes?)));
    Ok(Arc::new(bytes.as_binary::<i32>().iter().map(digest).collect::<StringArray>()))
}
