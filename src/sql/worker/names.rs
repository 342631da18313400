//! Respells the names in a query as the tables spell them, since DataFusion matches either
//! exactly or in lower case. What it cannot match is left for DataFusion to report.

use std::collections::HashMap;
use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, CastKind, DataType, Expr, GroupByExpr, Ident, JoinConstraint, JoinOperator,
    ObjectName, ObjectNamePart, OrderBy, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableAlias, TableFactor, TableWithJoins, Value, VisitMut,
    VisitorMut, With,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::labels::{bare_name, name_inner_columns};
use super::scope::{Found, Named, Scope, Source, member, pick};
use super::statement::{self, READ_ONLY};
use crate::event::schema::Type;
use crate::sql::Mistake;
use crate::sql::protocol::StreamName;
use crate::sql::table::{TIMESTAMP, Table};
use crate::streams::nearest;

type Flow = ControlFlow<Mistake>;

#[derive(Default)]
pub struct Resolver<'t> {
    streams: &'t [StreamName],
    /// Each with its index among the streams.
    tables: &'t [(usize, Table)],
    pub mentions: Vec<Mention>,
    /// Whether a subquery in a table's place would need the table's name.
    pub needs_aliases: bool,
    /// Whether columns are passed on by their position, without being named.
    pub hides_columns: bool,
    sources_seen: usize,
    ctes: Vec<Source<'t>>,
    scopes: Vec<Scope<'t>>,
    queries: Vec<OpenQuery<'t>>,
    selects: Vec<LaterClauses>,
    /// The columns of the query that ended last.
    outputs: Vec<Named<'t>>,
    /// The names that are dealt with, and the type that each leads to.
    resolved: HashMap<Span, Option<&'t Type>>,
}

/// A place that names a stream. Each gets a table of its own, and so filters of its own.
pub struct Mention {
    pub table: usize,
    pub registered_as: String,
    pub span: Span,
    /// As typed, unless the query gives it an alias.
    pub unaliased_name: Option<String>,
}

/// Clauses are taken out while the visitor passes, so that they can be visited in their turn.
struct OpenQuery<'t> {
    with: Option<With>,
    order_by: Option<OrderBy>,
    cte_count: usize,
    depth: usize,
    first: Option<Scope<'t>>,
}

type LaterClauses = (Vec<TableWithJoins>, GroupByExpr, Option<Expr>, Option<Expr>);

/// The index of the stream that a table's name means.
pub fn stream_named(name: &ObjectName, streams: &[StreamName]) -> Result<Option<usize>, Mistake> {
    let typed = whole_name(name);
    let found = match pick(&typed, streams.iter(), |name| Some(&name.stream))? {
        None => pick(&typed, streams.iter(), |name| Some(&name.topic))?,
        found => found,
    };
    Ok(found.and_then(|found| streams.iter().position(|name| name.stream == found.stream)))
}

/// Topics have dots in their names.
fn whole_name(name: &ObjectName) -> Ident {
    let parts: Vec<_> = name.0.iter().filter_map(ObjectNamePart::as_ident).collect();
    let text = parts.iter().map(|part| &*part.value).collect::<Vec<_>>().join(".");
    Ident::with_span(Span::union_iter(parts.iter().map(|part| part.span)), text)
}

fn attempt<T>(outcome: Result<T, Mistake>) -> ControlFlow<Mistake, T> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl<'t> Resolver<'t> {
    pub fn new(streams: &'t [StreamName], tables: &'t [(usize, Table)]) -> Self {
        Self { streams, tables, ..Self::default() }
    }

    fn add_sources(&mut self, from: &mut TableWithJoins) -> Flow {
        self.add_source(&mut from.relation)?;
        for join in &mut from.joins {
            use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
            self.add_source(&mut join.relation)?;
            join.join_operator.visit(self)?;
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
            | FullOuter(on) = &mut join.join_operator
                && let JoinConstraint::Using(names) = on
            {
                for part in names.iter_mut().flat_map(|name| &mut name.0) {
                    if let ObjectNamePart::Identifier(name) = part {
                        attempt(self.resolve(&mut [name]))?;
                    }
                }
            }
        }
        Flow::Continue(())
    }

    fn add_source(&mut self, factor: &mut TableFactor) -> Flow {
        let source = match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                return self.add_sources(table_with_joins);
            }
            TableFactor::Table { name, alias, args: None, .. } => {
                let columns = attempt(self.table(name, alias))?;
                self.aliased(alias.as_ref(), columns)
            }
            TableFactor::Derived { subquery, alias, .. } => {
                subquery.visit(self)?;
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
        self.scopes.last_mut().into_iter().for_each(|scope| scope.sources.push(source.clone()));
        Flow::Continue(())
    }

    fn table(
        &mut self,
        name: &mut ObjectName,
        alias: &mut Option<TableAlias>,
    ) -> Result<Vec<Named<'t>>, Mistake> {
        let (typed, last) =
            (whole_name(name), name.0.last().and_then(ObjectNamePart::as_ident).cloned());
        let unaliased_name = last.as_ref().filter(|_| alias.is_none()).map(Ident::to_string);
        if alias.is_none() {
            *alias =
                last.map(|name| TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        let (known_as, columns) = if let Some(cte) =
            pick(&typed, self.ctes.iter().rev(), |cte| cte.name.as_deref())?
        {
            (cte.name.clone().unwrap_or_default(), cte.columns.clone())
        } else {
            let stream = stream_named(name, self.streams)?;
            let Some(table) = self.tables.iter().position(|(index, _)| Some(*index) == stream)
            else {
                let nearest = nearest(&typed.value, self.streams.iter().map(|name| &*name.stream));
                return Err(Mistake::at(
                    typed.span,
                    format!(
                        "there is no table \"{}\"; the nearest stream is \"{nearest}\"",
                        typed.value
                    ),
                ));
            };
            let (stream, Table { columns, .. }) = &self.tables[table];
            let registered_as =
                format!("{} #{}", self.streams[*stream].stream, self.mentions.len() + 1);
            self.mentions.push(Mention {
                table,
                registered_as: registered_as.clone(),
                span: typed.span,
                unaliased_name,
            });
            (
                registered_as,
                columns.iter().map(|column| (column.name.clone(), column.member_type())).collect(),
            )
        };
        *name = vec![Ident::with_quote_and_span('"', typed.span, known_as)].into();
        Ok(columns)
    }

    fn aliased(&mut self, alias: Option<&TableAlias>, mut columns: Vec<Named<'t>>) -> Source<'t> {
        if let Some(names) = alias.map(|alias| &alias.columns).filter(|names| !names.is_empty()) {
            self.hides_columns = true;
            let kinds = columns.iter().map(|(_, kind)| *kind).chain(std::iter::repeat(None));
            columns = names.iter().map(|column| column.name.value.clone()).zip(kinds).collect();
        }
        Source { name: alias.map(|alias| alias.name.value.clone()), columns }
    }

    /// Respells a dotted path, and returns what it leads to.
    fn resolve(&mut self, path: &mut [&mut Ident]) -> Result<Found<'t>, Mistake> {
        let mut scopes = self.scopes.iter().rev();
        let Some(mut found) =
            scopes.find_map(|scope| scope.resolve(path).transpose()).transpose()?
        else {
            return Ok(Found::default());
        };
        self.needs_aliases |= found.length > 1;
        for name in &mut path[found.length..] {
            found.kind = member(found.kind, name)?;
        }
        Ok(found)
    }

    fn resolve_expr(&mut self, expr: &mut Expr) -> Result<(), Mistake> {
        let (mut path, mut rest): (Vec<&mut Ident>, &mut [AccessExpr]) = match expr {
            Expr::Identifier(name) => (vec![name], &mut []),
            Expr::CompoundIdentifier(names) => (names.iter_mut().collect(), &mut []),
            Expr::CompoundFieldAccess { root, access_chain } => match &mut **root {
                Expr::Identifier(name) => (vec![name], access_chain),
                _ => (Vec::new(), access_chain),
            },
            _ => return Ok(()),
        };
        if path.first().is_some_and(|name| self.resolved.contains_key(&name.span)) {
            return Ok(());
        }
        while let (false, [AccessExpr::Dot(Expr::Identifier(_)), ..]) = (path.is_empty(), &*rest) {
            if let Some(AccessExpr::Dot(Expr::Identifier(name))) = rest.split_off_first_mut() {
                path.push(name);
            }
        }
        let Found { mut kind, is_pseudo, .. } = self.resolve(&mut path)?;
        self.resolved.extend(path.iter().map(|name| (name.span, kind)));
        let is_row_time = is_pseudo && path.last().is_some_and(|name| name.value == TIMESTAMP);
        for access in rest {
            kind = match (&mut *access, kind) {
                (AccessExpr::Dot(Expr::Identifier(name)), _) => {
                    let kind = member(kind, name)?;
                    // After a subscript, DataFusion takes a member's name as a string only.
                    let name =
                        Value::SingleQuotedString(take(&mut name.value)).with_span(name.span);
                    *access = AccessExpr::Dot(Expr::Value(name));
                    kind
                }
                (AccessExpr::Subscript(_), Some(Type::Array(element))) => Some(element),
                _ => None,
            };
        }
        if is_row_time {
            let stamp = statement::take(expr).into();
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: stamp,
                data_type: DataType::BigInt(None),
                array: false,
                format: None,
            };
        }
        Ok(())
    }

    fn outputs_of(
        &mut self,
        items: &mut [SelectItem],
        scope: &Scope<'t>,
    ) -> Result<Vec<Named<'t>>, Mistake> {
        let mut outputs = Vec::new();
        for item in items {
            let kind =
                |expr: &Expr| bare_name(expr).and_then(|name| *self.resolved.get(&name.span)?);
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((alias.value.clone(), kind(expr)))
                }
                SelectItem::UnnamedExpr(expr) => {
                    outputs.extend(bare_name(expr).map(|name| (name.value.clone(), kind(expr))))
                }
                SelectItem::Wildcard(_) => {
                    outputs.extend(scope.sources.iter().flat_map(|source| source.columns.clone()))
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) => {
                    if let Some(Source { name: Some(own), columns }) =
                        scope.source(&whole_name(name))?
                    {
                        *name = vec![Ident::with_quote('"', own)].into();
                        outputs.extend(columns.clone());
                        self.needs_aliases = true;
                    }
                }
                _ => {}
            }
        }
        Ok(outputs)
    }

    /// A query's columns and its `ORDER BY` go by its first `SELECT`.
    fn offer(&mut self, scope: Scope<'t>) {
        if let Some(query) =
            self.queries.last_mut().filter(|query| query.depth == self.scopes.len())
        {
            query.first.get_or_insert(scope);
        }
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = Mistake;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let (mut with, cte_count) = (query.with.take(), self.ctes.len());
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        let opened = OpenQuery {
            with: None,
            order_by: query.order_by.take(),
            cte_count,
            depth: usize::MAX,
            first: None,
        };
        self.queries.push(opened);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let (place, unread) = (self.ctes.len(), self.aliased(Some(&cte.alias), Vec::new()));
            self.ctes.extend(is_recursive.then_some(unread));
            cte.query.visit(self)?;
            self.ctes.truncate(place);
            let columns = take(&mut self.outputs);
            let source = self.aliased(Some(&cte.alias), columns);
            self.ctes.push(source);
        }
        if let Some(opened) = self.queries.last_mut() {
            (opened.with, opened.depth) = (with, self.scopes.len());
        }
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        let Some(OpenQuery { with, mut order_by, cte_count, first, .. }) = self.queries.pop()
        else {
            return Flow::Continue(());
        };
        self.scopes.push(first.unwrap_or_default());
        order_by.visit(self)?;
        self.outputs = self.scopes.pop().unwrap_or_default().outputs;
        self.offer(Scope { sources: Vec::new(), outputs: self.outputs.clone() });
        self.ctes.truncate(cte_count);
        (query.with, query.order_by) = (with, order_by);
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if select.into.is_some() {
            return Flow::Break(Mistake::at(select.select_token.0.span, READ_ONLY));
        }
        self.hides_columns |= select.projection.is_empty();
        name_inner_columns(&mut select.projection);
        self.scopes.push(Scope::default());
        let mut from = take(&mut select.from);
        from.iter_mut().try_for_each(|from| self.add_sources(from))?;
        let group_by = replace(&mut select.group_by, GroupByExpr::All(Vec::new()));
        self.selects.push((from, group_by, select.having.take(), select.qualify.take()));
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let Some((clauses, mut scope)) = self.selects.pop().zip(self.scopes.pop()) else {
            return Flow::Continue(());
        };
        (select.from, select.group_by, select.having, select.qualify) = clauses;
        scope.outputs = attempt(self.outputs_of(&mut select.projection, &scope))?;
        self.scopes.push(scope);
        select.group_by.visit(self)?;
        select.having.visit(self)?;
        select.qualify.visit(self)?;
        self.scopes.pop().into_iter().for_each(|scope| self.offer(scope));
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        statement::balance(expr);
        attempt(self.resolve_expr(expr))
    }
}
