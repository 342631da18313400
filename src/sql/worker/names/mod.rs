//! Makes names in a query case-insensitive, by rewriting them to the tables' spelling. DataFusion
//! itself matches either exactly or in lower case. Unknown names are left for DataFusion to report.

mod dotted;
mod paths;
mod scope;
mod sources;
mod table_names;
mod wildcard;

use std::collections::HashMap;
use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, OrderBy, Query, Select, TableWithJoins, VisitMut, VisitorMut, With,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use self::scope::{NamedColumn, Scope, Source};
pub use self::table_names::table_names;
use super::column_names::{name_inner_columns, order_by_aliases};
use super::statement::{self, READ_ONLY};
use crate::event::schema::Type;
use crate::sql::QueryError;
use crate::sql::protocol::{StreamName, TableName};
use crate::sql::table::Table;

type Flow = ControlFlow<QueryError>;

#[derive(Default)]
pub struct Resolver<'t> {
    streams: &'t [StreamName],
    tables: &'t [(TableName, Table)],
    pub stream_refs: Vec<StreamRef>,
    /// Whether a subquery that replaces a table needs the table's name as its alias.
    pub needs_aliases: bool,
    /// Whether the query uses columns by position, without naming them.
    pub has_positional_columns: bool,
    sources_seen: usize,
    ctes: Vec<Source<'t>>,
    scopes: Vec<Scope<'t>>,
    queries: Vec<OpenQuery<'t>>,
    selects: Vec<DeferredClauses>,
    /// The output columns of the query that was visited last.
    outputs: Vec<NamedColumn<'t>>,
    /// The names that are already resolved, with the type of each.
    resolved: HashMap<Span, Option<&'t Type>>,
}

/// One occurrence of a stream in the query. Each is registered as a separate table, so that it gets
/// its own filters.
pub struct StreamRef {
    pub table: usize,
    pub registered_as: String,
    pub span: Span,
    /// The name as written, or `None` if the query gives it an alias.
    pub unaliased_name: Option<String>,
}

/// A query that is being visited. `WITH` and `ORDER BY` are taken out of it, so that they can be
/// visited when the right names are in scope.
struct OpenQuery<'t> {
    with: Option<With>,
    order_by: Option<OrderBy>,
    cte_count: usize,
    depth: usize,
    first_scope: Option<Scope<'t>>,
}

/// The clauses that are taken out of a `SELECT`, so that they too can be visited in scope order.
struct DeferredClauses {
    from: Vec<TableWithJoins>,
    group_by: GroupByExpr,
    having: Option<Expr>,
    qualify: Option<Expr>,
}

fn to_flow<T>(outcome: Result<T, QueryError>) -> ControlFlow<QueryError, T> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl<'t> Resolver<'t> {
    pub fn new(streams: &'t [StreamName], tables: &'t [(TableName, Table)]) -> Self {
        Self { streams, tables, ..Self::default() }
    }

    /// Keeps the scope of a query's first `SELECT`, which determines its output columns and the
    /// names in its `ORDER BY`.
    fn record_first_scope(&mut self, scope: Scope<'t>) {
        if let Some(query) =
            self.queries.last_mut().filter(|query| query.depth == self.scopes.len())
        {
            query.first_scope.get_or_insert(scope);
        }
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = QueryError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let mut with = query.with.take();
        let cte_count = self.ctes.len();
        let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
        let opened = OpenQuery {
            with: None,
            order_by: query.order_by.take(),
            cte_count,
            depth: usize::MAX,
            first_scope: None,
        };
        self.queries.push(opened);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let earlier_ctes = self.ctes.len();
            let placeholder = self.aliased(Some(&cte.alias), Vec::new());
            if is_recursive {
                self.ctes.push(placeholder);
            }
            cte.query.visit(self)?;
            self.ctes.truncate(earlier_ctes);
            let columns = take(&mut self.outputs);
            let source = self.aliased(Some(&cte.alias), columns);
            self.ctes.push(source);
        }
        if let Some(opened) = self.queries.last_mut() {
            opened.with = with;
            opened.depth = self.scopes.len();
        }
        Flow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        let Some(OpenQuery { with, mut order_by, cte_count, first_scope, .. }) = self.queries.pop()
        else {
            return Flow::Continue(());
        };
        self.scopes.push(first_scope.unwrap_or_default());
        order_by.visit(self)?;
        if let Some(order_by) = &mut order_by {
            order_by_aliases(order_by, &query.body);
        }
        self.outputs = self.scopes.pop().unwrap_or_default().outputs;
        self.record_first_scope(Scope { sources: Vec::new(), outputs: self.outputs.clone() });
        self.ctes.truncate(cte_count);
        query.with = with;
        query.order_by = order_by;
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if select.into.is_some() {
            return Flow::Break(QueryError::at(select.select_token.0.span, READ_ONLY));
        }
        self.has_positional_columns |= select.projection.is_empty();
        name_inner_columns(&mut select.projection);
        self.scopes.push(Scope::default());
        let mut from = take(&mut select.from);
        from.iter_mut().try_for_each(|from| self.add_sources(from))?;
        let group_by = replace(&mut select.group_by, GroupByExpr::All(Vec::new()));
        self.selects.push(DeferredClauses {
            from,
            group_by,
            having: select.having.take(),
            qualify: select.qualify.take(),
        });
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let Some((clauses, mut scope)) = self.selects.pop().zip(self.scopes.pop()) else {
            return Flow::Continue(());
        };
        select.from = clauses.from;
        select.group_by = clauses.group_by;
        select.having = clauses.having;
        select.qualify = clauses.qualify;
        scope.outputs = to_flow(self.output_columns(&mut select.projection, &scope))?;
        self.scopes.push(scope);
        select.group_by.visit(self)?;
        select.having.visit(self)?;
        select.qualify.visit(self)?;
        if let Some(scope) = self.scopes.pop() {
            self.record_first_scope(scope);
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        statement::balance(expr);
        to_flow(self.resolve_expr(expr))
    }
}
