//! Filters as requests and config give them: objects, groups, or the short form `path=value`.

use std::str::FromStr;

use serde_json::{Map, Number, Value};

use crate::event::path::{Path, split_quoted};
use crate::event::request_json::{json_text, long_number};
use crate::spelling::hint;

/// Longer operators come first, because the shorter ones are their prefixes.
const OPERATORS: [(&str, Op); 10] = [
    ("!=", Op::Ne),
    ("<=", Op::Lte),
    (">=", Op::Gte),
    ("==", Op::Eq),
    ("*=", Op::Contains),
    ("^=", Op::Prefix),
    ("~=", Op::Matches),
    ("=", Op::Eq),
    ("<", Op::Lt),
    (">", Op::Gt),
];
const MEMBERS: [&str; 6] = ["field", "value", "op", "ignore_case", "any", "all"];

/// The numbers of the variants are part of standing filters' fingerprints, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    Prefix,
    Contains,
    Exists,
    Matches,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Condition {
    pub path: Path,
    pub op: Op,
    /// The JSON of the value, or of each value in a list.
    pub values: Vec<String>,
    pub ignores_case: bool,
}

/// One item in a list of filters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clause {
    Condition(Condition),
    Any(Vec<Clause>),
    All(Vec<Clause>),
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error(
        "\"{0}\" is not an op; use eq, ne, lt, lte, gt, gte, prefix, contains, matches or exists"
    )]
    UnknownOp(String),
    #[error("the filter on \"{0}\" {1}")]
    BadValue(Path, String),
}

impl FromStr for Op {
    type Err = FilterError;

    fn from_str(name: &str) -> Result<Self, FilterError> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "eq" => Self::Eq,
            "ne" => Self::Ne,
            "lt" => Self::Lt,
            "lte" => Self::Lte,
            "gt" => Self::Gt,
            "gte" => Self::Gte,
            "prefix" => Self::Prefix,
            "contains" => Self::Contains,
            "exists" => Self::Exists,
            "matches" => Self::Matches,
            _ => return Err(FilterError::UnknownOp(name.to_owned())),
        })
    }
}

impl Condition {
    pub fn new(path: Path, op: Op, values: Vec<String>) -> Self {
        Self { path, op, values, ignores_case: false }
    }

    /// Splits the short form into its path, its operator and its value.
    pub fn split_short_form(text: &str) -> Option<(&str, (&'static str, Op), &str)> {
        let mut rest = text;
        loop {
            if let Some((_, after)) = split_quoted(rest) {
                rest = after;
            }
            if let Some(&(operator, op)) = OPERATORS.iter().find(|(sign, _)| rest.starts_with(sign))
            {
                let field = &text[..text.len() - rest.len()];
                let value = &rest[operator.len()..];
                // Spaces after the operator belong to the value, unless there are some before it.
                let value = if field.ends_with(' ') { value.trim_start() } else { value };
                return Some((field, (operator, op), value));
            }
            rest = &rest[rest.chars().next().filter(|next| *next != '!')?.len_utf8()..];
        }
    }

    fn from_short_form(text: &str) -> Result<Option<Self>, String> {
        let Some((field, (_, op), value)) = Self::split_short_form(text) else { return Ok(None) };
        // The short form has no quotes, so treat `n<10` as a numeric comparison.
        let is_number =
            matches!(op, Op::Lt | Op::Lte | Op::Gt | Op::Gte) && value.parse::<Number>().is_ok();
        let json = if is_number { value.to_owned() } else { Value::from(value).to_string() };
        let path = Path::parse(field).map_err(|error| error.to_string())?;
        Ok(Some(Self::new(path, op, vec![json])))
    }

    fn from_object(object: &Map<String, Value>) -> Result<Option<Self>, String> {
        let text = |name: &str| match given(object, name) {
            Some(Value::String(text)) => Ok(Some(text.as_str())),
            Some(other) => Err(format!("{name}: {other} is not a string")),
            None => Ok(None),
        };
        let Some(field) = text("field")? else { return Ok(None) };
        let path = Path::parse(field).map_err(|error| format!("field: {error}"))?;
        let op =
            text("op")?.map_or(Ok(Op::Eq), str::parse).map_err(|error| format!("op: {error}"))?;
        let values = given(object, "value").map_or(&[][..], one_or_many);
        let ignores_case = match given(object, "ignore_case") {
            Some(flag) if *flag == true || flag == "true" => true,
            Some(flag) if *flag == false || flag == "false" => false,
            Some(other) => return Err(format!("ignore_case: {other} is not true or false")),
            None => false,
        };
        Ok(Some(Self { path, op, values: values.iter().map(json_text).collect(), ignores_case }))
    }
}

impl Clause {
    /// Reads a filter, or a list of them.
    pub fn parse_list(value: &Value) -> Result<Vec<Self>, String> {
        one_or_many(value).iter().map(Self::parse).collect()
    }

    fn parse(item: &Value) -> Result<Self, String> {
        let condition = match item {
            Value::String(text) => Condition::from_short_form(text)?,
            Value::Object(object) if long_number(item).is_none() => {
                check_members(object)?;
                if let Some(list) = given(object, "any") {
                    return Self::parse_group("any", list, object).map(Self::Any);
                }
                if let Some(list) = given(object, "all") {
                    return Self::parse_group("all", list, object).map(Self::All);
                }
                Condition::from_object(object)?
            }
            _ => None,
        };
        condition.map(Self::Condition).ok_or_else(|| {
            format!(
                "{item} is not a filter; write {{\"field\": PATH, \"value\": VALUE}} or PATH=VALUE"
            )
        })
    }

    fn parse_group(
        name: &str,
        list: &Value,
        object: &Map<String, Value>,
    ) -> Result<Vec<Self>, String> {
        if object.values().filter(|value| !value.is_null()).count() > 1 {
            return Err(format!("{name}: it must be the only member of its object"));
        }
        let clauses = Self::parse_list(list)?;
        if clauses.is_empty() {
            return Err(format!("{name}: the list is empty; give at least one filter"));
        }
        Ok(clauses)
    }

    /// The conditions in these clauses, at any depth.
    pub fn conditions(clauses: &[Self]) -> Vec<&Condition> {
        let nested = clauses.iter().flat_map(|clause| match clause {
            Self::Condition(condition) => vec![condition],
            Self::Any(clauses) | Self::All(clauses) => Self::conditions(clauses),
        });
        nested.collect()
    }

    /// A text that is the same in every release.
    pub fn canonical(&self) -> String {
        let list =
            |clauses: &[Self]| clauses.iter().map(Self::canonical).collect::<Vec<_>>().join("\n");
        match self {
            Self::Condition(Condition { path, op, values, ignores_case }) => {
                let case = if *ignores_case { "i" } else { "" };
                format!("{path} {}{case} {}", *op as u8, values.join(","))
            }
            Self::Any(clauses) => format!("any(\n{}\n)", list(clauses)),
            Self::All(clauses) => format!("all(\n{}\n)", list(clauses)),
        }
    }
}

fn check_members(object: &Map<String, Value>) -> Result<(), String> {
    let Some(unknown) = object.keys().find(|name| !MEMBERS.contains(&name.as_str())) else {
        return Ok(());
    };
    let hint = hint(unknown, MEMBERS.into_iter());
    let all = MEMBERS.join(", ");
    Err(format!("unknown member \"{unknown}\"{hint} (known: {all})"))
}

fn given<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object.get(name).filter(|value| !value.is_null())
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
