//! Resolves what follows `FROM`: streams, common table expressions and subqueries.

use std::mem::take;

use datafusion::sql::sqlparser::ast::{
    Ident, ObjectName, ObjectNamePart, TableAlias, TableFactor, TableWithJoins, VisitMut,
};

use super::scope::{NamedColumn, Source, find_by_name};
use super::table_names::{dotted_name, find_stream, is_latest, latest_argument};
use super::{Flow, Resolver, StreamRef, joins, ordering, to_flow};
use crate::spelling;
use crate::sql::QueryError;
use crate::sql::protocol::TableName;
use crate::sql::table::Table;

impl<'t> Resolver<'t> {
    pub(super) fn add_sources(&mut self, from: &mut TableWithJoins) -> Flow {
        self.add_source(&mut from.relation)?;
        for join in &mut from.joins {
            self.add_source(&mut join.relation)?;
            join.join_operator.visit(self)?;
            if let Some(scope) = self.scopes.last_mut() {
                to_flow(joins::resolve_keys(&mut join.join_operator, scope))?;
            }
        }
        Flow::Continue(())
    }

    fn add_source(&mut self, factor: &mut TableFactor) -> Flow {
        let source = match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                return self.add_sources(table_with_joins);
            }
            TableFactor::Table { name, alias, args, .. } if args.is_none() || is_latest(name) => {
                let of_latest = args.take().map(|args| latest_argument(name, &args)).transpose();
                let Source { columns, hidden, .. } =
                    to_flow(of_latest.and_then(|of_latest| self.table(name, of_latest, alias)))?;
                Source { hidden, ..self.aliased(alias.as_ref(), columns) }
            }
            TableFactor::Derived { subquery, alias, .. } => {
                subquery.visit(self)?;
                ordering::keep_order(subquery, self.uses_row_order);
                let columns = take(&mut self.outputs);
                self.aliased(alias.as_ref(), columns)
            }
            other => {
                other.visit(self)?;
                match other {
                    TableFactor::Table { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                        self.aliased(alias.as_ref(), Vec::new())
                    }
                    _ => Source::default(),
                }
            }
        };
        self.sources_seen += 1;
        self.needs_aliases |= self.sources_seen > 1;
        if let Some(scope) = self.scopes.last_mut() {
            scope.sources.push(source);
        }
        Flow::Continue(())
    }

    /// `of_latest` is the stream, if the name is that of the function `latest`.
    fn table(
        &mut self,
        name: &mut ObjectName,
        of_latest: Option<ObjectName>,
        alias: &mut Option<TableAlias>,
    ) -> Result<Source<'t>, QueryError> {
        let is_latest = of_latest.is_some();
        let stream_name = of_latest.unwrap_or_else(|| name.clone());
        let written = dotted_name(&stream_name);
        let mut hidden = Vec::new();
        let last = name.0.last().and_then(ObjectNamePart::as_ident).cloned();
        let mut unaliased_name = None;
        if alias.is_none() {
            unaliased_name = last.as_ref().map(Ident::to_string);
            *alias =
                last.map(|name| TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        let (known_as, columns) = if let Some(cte) =
            find_by_name(&written, self.ctes.iter().rev(), |cte| cte.name.as_deref())?
            && !is_latest
        {
            (cte.name.clone().unwrap_or_default(), cte.columns.clone())
        } else {
            let wanted = find_stream(&stream_name, self.streams)?
                .map(|stream| TableName { stream, is_latest });
            let Some(table) = self.tables.iter().position(|(name, _)| Some(*name) == wanted) else {
                return Err(self.no_table(&written));
            };
            let (TableName { stream, .. }, Table { columns, .. }) = &self.tables[table];
            hidden.extend(
                columns.iter().filter(|column| column.is_hidden).map(|column| column.name.clone()),
            );
            let registered_as =
                format!("{} #{}", self.streams[*stream].stream, self.stream_refs.len() + 1);
            self.stream_refs.push(StreamRef {
                table,
                registered_as: registered_as.clone(),
                span: written.span,
                unaliased_name,
            });
            (
                registered_as,
                columns.iter().map(|column| (column.name.clone(), column.field_type())).collect(),
            )
        };
        *name = vec![Ident::with_quote_and_span('"', written.span, known_as)].into();
        Ok(Source { name: None, columns, hidden })
    }

    fn no_table(&self, written: &Ident) -> QueryError {
        let names = || self.streams.iter().flat_map(|name| [&*name.stream, &*name.topic]);
        // The parser ends a name at a hyphen.
        let is_cut = |name: &&str| {
            name.strip_prefix(&written.value).is_some_and(|rest| rest.starts_with(['-', '.']))
        };
        let hint = match (names().find(is_cut), spelling::closest(&written.value, names())) {
            (Some(name), _) => format!("; write \"{name}\" in double quotes"),
            (_, Some(name)) => format!("; did you mean \"{name}\"?"),
            _ => "; SHOW TABLES lists them".to_owned(),
        };
        QueryError::at(written.span, format!("there is no table \"{}\"{hint}", written.value))
    }

    pub(super) fn aliased(
        &mut self,
        alias: Option<&TableAlias>,
        mut columns: Vec<NamedColumn<'t>>,
    ) -> Source<'t> {
        if let Some(names) = alias.map(|alias| &alias.columns).filter(|names| !names.is_empty()) {
            self.has_positional_columns = true;
            let kinds = columns.iter().map(|(_, kind)| *kind).chain(std::iter::repeat(None));
            columns = names.iter().map(|column| column.name.value.clone()).zip(kinds).collect();
        }
        Source { name: alias.map(|alias| alias.name.value.clone()), columns, hidden: Vec::new() }
    }
}
