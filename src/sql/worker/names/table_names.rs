//! Finds the streams that a query names as tables, or in `latest('stream')`.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, ObjectNamePart, Statement, TableFactor,
    TableFunctionArgs, Visit, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::scope::find_by_name;
use crate::sql::QueryError;
use crate::sql::protocol::{StreamName, TableName};

struct Collector<'a> {
    streams: &'a [StreamName],
    found: BTreeSet<TableName>,
}

/// Names that are wrong are left for the resolver to report.
pub fn table_names(statement: &Statement, streams: &[StreamName]) -> BTreeSet<TableName> {
    let mut collector = Collector { streams, found: BTreeSet::new() };
    let _ = statement.visit(&mut collector);
    collector.found
}

impl Visitor for Collector<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let (name, is_latest) = match factor {
            TableFactor::Table { name, args: None, .. } => (Some(name.clone()), false),
            TableFactor::Table { name, args: Some(args), .. } if is_latest(name) => {
                (latest_argument(name, args).ok(), true)
            }
            _ => (None, false),
        };
        let stream = name.and_then(|name| find_stream(&name, self.streams).ok()?);
        self.found.extend(stream.map(|stream| TableName { stream, is_latest }));
        ControlFlow::Continue(())
    }
}

pub fn is_latest(function: &ObjectName) -> bool {
    dotted_name(function).value.eq_ignore_ascii_case("latest")
}

/// The stream that a call of `latest` names, in quotes or without.
pub fn latest_argument(
    function: &ObjectName,
    args: &TableFunctionArgs,
) -> Result<ObjectName, QueryError> {
    let name = match &*args.args {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name)))] => Some(name.clone()),
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(text)))] => {
            text.value.clone().into_string().map(|name| Ident::with_span(text.span, name))
        }
        _ => None,
    };
    let wrong = || {
        QueryError::at(
            dotted_name(function).span,
            "latest takes a stream's name, as in latest('articles')",
        )
    };
    Ok(vec![name.ok_or_else(wrong)?].into())
}

/// Returns the index of the stream that has this name, or else of the one whose topic has it.
pub fn find_stream(name: &ObjectName, streams: &[StreamName]) -> Result<Option<usize>, QueryError> {
    let written = dotted_name(name);
    let found = match find_by_name(&written, streams.iter(), |name| Some(&name.stream))? {
        None => find_by_name(&written, streams.iter(), |name| Some(&name.topic))?,
        found => found,
    };
    Ok(found.and_then(|found| streams.iter().position(|name| name.stream == found.stream)))
}

/// Joins the parts of a name into one identifier, because topic names may contain dots.
pub fn dotted_name(name: &ObjectName) -> Ident {
    let parts: Vec<_> = name.0.iter().filter_map(ObjectNamePart::as_ident).collect();
    let text = parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".");
    Ident::with_span(Span::union_iter(parts.iter().map(|part| part.span)), text)
}
