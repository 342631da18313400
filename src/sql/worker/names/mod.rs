//! Makes names in a query case-insensitive, by rewriting them to the tables' spelling. DataFusion
//! itself matches either exactly or in lower case. Unknown names are left for DataFusion to report.
//!
//! The same walk finds the type of each expression, and has `typed/` rewrite it for that.

mod dotted;
mod joins;
mod ordering;
mod outputs;
mod paths;
mod scope;
mod sources;
mod table_names;
mod wildcard;

use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArguments, GroupByExpr, NamedWindowExpr, OrderBy, Query, Select,
    TableWithJoins, VisitMut, VisitorMut, With,
};
use datafusion::sql::sqlparser::tokenizer::{Span, TokenWithSpan};

use self::paths::{Typed, is_path};
use self::scope::{NamedColumn, Scope, Source};
pub use self::table_names::table_names;
use super::column_names::name_inner_columns;
use super::syntax::READ_ONLY;
use super::typed::normalize::normalize;
use super::typed::operand::Types;
use super::typed::subquery::Place;
use super::typed::{calls, order, subquery};
use super::{ast, typed};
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
    uses_row_order: bool,
    sources_seen: usize,
    ctes: Vec<Source<'t>>,
    scopes: Vec<Scope<'t>>,
    queries: Vec<OpenQuery<'t>>,
    selects: Vec<DeferredClauses>,
    /// The output columns of the query that was visited last.
    outputs: Vec<NamedColumn<'t>>,
    /// Whether that query uses a column of an outer one.
    was_correlated: bool,
    /// How often a subquery has named a column of an outer query.
    outer_columns_seen: usize,
    types: Types<'t>,
    /// One for each expression that is being visited.
    exprs: Vec<OpenExpr<'t>>,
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
    is_union_by_name: bool,
}

struct OpenExpr<'t> {
    /// A path is resolved as a whole, and taken out so that its parts are not visited.
    path: Option<Typed<'t>>,
    /// Where its parts stand.
    inside: Place,
    outer_columns_before: usize,
}

/// The clauses that are taken out of a `SELECT`, so that they too can be visited in scope order.
struct DeferredClauses {
    from: Vec<TableWithJoins>,
    group_by: GroupByExpr,
    having: Option<Expr>,
    qualify: Option<Expr>,
    selection: Option<Expr>,
    written_names: Vec<Option<String>>,
}

fn to_flow<T>(outcome: Result<T, QueryError>) -> ControlFlow<QueryError, T> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl<'t> Resolver<'t> {
    pub fn new(
        streams: &'t [StreamName],
        tables: &'t [(TableName, Table)],
        tokens: &[TokenWithSpan],
    ) -> Self {
        Self {
            streams,
            tables,
            uses_row_order: ordering::uses_row_order(tokens),
            ..Self::default()
        }
    }

    /// Keeps the scope of a query's first `SELECT`, which determines its output columns and the
    /// names in its `ORDER BY`.
    fn record_first_scope(&mut self, scope: Scope<'t>) {
        if let Some(query) =
            self.queries.last_mut().filter(|query| query.depth == self.scopes.len())
        {
            let Some(first) = &mut query.first_scope else {
                query.first_scope = Some(scope);
                return;
            };
            // A later branch of a `UNION`.
            first.is_correlated |= scope.is_correlated;
            outputs::merge(&mut first.outputs, scope.outputs, query.is_union_by_name);
        }
    }

    /// Inside an aggregate and in `GROUP BY`, a column comes before an alias of the same name.
    fn prefer_inputs(&mut self, is_start: bool) {
        if let Some(scope) = self.scopes.last_mut() {
            let count = &mut scope.input_preferences;
            *count = if is_start { *count + 1 } else { count.saturating_sub(1) };
        }
    }

    fn open_expr(&mut self, inside: Place) {
        let outer_columns_before = self.outer_columns_seen;
        self.exprs.push(OpenExpr { path: None, inside, outer_columns_before });
    }

    /// Whether this equates a column of times with an outer query's, in a subquery that aggregates.
    /// DataFusion groups by such a key, which must be a plain column. So it goes by its text.
    fn is_grouping_key(&self, expr: &Expr, outer_columns_before: usize) -> bool {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = expr else { return false };
        self.outer_columns_seen > outer_columns_before
            && self.scopes.last().is_some_and(|scope| scope.has_aggregate)
            && [left, right].iter().all(|side| self.types.of(side) == Some(&Type::Time))
    }

    fn place(&self) -> Place {
        self.exprs.last().map_or(Place::Value, |parent| parent.inside)
    }

    fn visit_condition(&mut self, condition: &mut Option<Expr>) -> Flow {
        self.open_expr(Place::Conjunct);
        if let Some(condition) = condition {
            condition.visit(self)?;
            self.types.operand(condition).read_as_boolean();
        }
        self.exprs.pop();
        Flow::Continue(())
    }

    /// Lets a column named `current_date` come before the function.
    fn prefer_column(&mut self, expr: &mut Expr) -> Result<(), QueryError> {
        if let Expr::Function(function) = expr
            && function.args == FunctionArguments::None
        {
            let mut names = [table_names::dotted_name(&function.name)];
            if self.find_column(&mut names)?.is_some() {
                let [name] = names;
                *expr = Expr::Identifier(name);
            }
        }
        Ok(())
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
            is_union_by_name: outputs::is_union_by_name(&query.body),
        };
        self.queries.push(opened);
        self.open_expr(Place::Condition);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let earlier_ctes = self.ctes.len();
            let placeholder = self.aliased(Some(&cte.alias), Vec::new());
            if is_recursive {
                self.ctes.push(placeholder);
            }
            cte.query.visit(self)?;
            ordering::keep_order(&mut cte.query, self.uses_row_order);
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
        let Scope { outputs, is_correlated, .. } = self.scopes.pop().unwrap_or_default();
        if let Some(order_by) = &mut order_by {
            to_flow(ordering::rewrite(order_by, &mut query.body, &outputs, &self.types))?;
        }
        self.record_first_scope(Scope {
            outputs: outputs.clone(),
            is_correlated,
            ..Scope::default()
        });
        (self.outputs, self.was_correlated) = (outputs, is_correlated);
        self.exprs.pop();
        self.ctes.truncate(cte_count);
        query.with = with;
        query.order_by = order_by;
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if select.into.is_some() {
            return Flow::Break(QueryError::at(select.select_token.0.span, READ_ONLY));
        }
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
            selection: select.selection.take(),
            written_names: outputs::written_names(&select.projection),
        });
        Flow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        let Some(clauses) = self.selects.pop() else { return Flow::Continue(()) };
        select.selection = clauses.selection;
        self.visit_condition(&mut select.selection)?;
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                to_flow(order::rewrite_window(window, &self.types))?;
            }
        }
        let mut scope = self.scopes.pop().unwrap_or_default();
        select.from = clauses.from;
        select.group_by = clauses.group_by;
        select.having = clauses.having;
        select.qualify = clauses.qualify;
        scope.outputs = to_flow(self.output_columns(&mut select.projection, &scope))?;
        outputs::keep_written_names(&mut select.projection, clauses.written_names);
        outputs::show_join_keys(&mut select.projection, &scope);
        self.scopes.push(scope);
        self.prefer_inputs(true);
        select.group_by.visit(self)?;
        self.prefer_inputs(false);
        select.having.visit(self)?;
        select.qualify.visit(self)?;
        if let Some(scope) = self.scopes.pop() {
            self.record_first_scope(scope);
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        normalize(expr);
        to_flow(self.prefer_column(expr))?;
        self.open_expr(self.place().inside(expr));
        if is_path(expr) {
            let path = self.resolve_path(ast::take(expr))?;
            if let Some(open) = self.exprs.last_mut() {
                open.path = Some(path);
            }
        } else if matches!(expr, Expr::Function(function) if calls::is_aggregate(function)) {
            self.prefer_inputs(true);
            if let Some(scope) = self.scopes.last_mut() {
                scope.has_aggregate = true;
            }
        }
        Flow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        let Some(open) = self.exprs.pop() else { return Flow::Continue(()) };
        if matches!(expr, Expr::Function(function) if calls::is_aggregate(function)) {
            self.prefer_inputs(false);
        }
        let first_output = self.outputs.first().and_then(|(_, kind)| *kind);
        let kind = match (open.path, &*expr) {
            (Some((path, kind)), _) => {
                *expr = path;
                kind
            }
            (_, Expr::Subquery(_)) => first_output,
            (_, Expr::InSubquery { .. }) => {
                let (place, is_correlated) = (self.place(), self.was_correlated);
                to_flow(subquery::rewrite_in(
                    expr,
                    first_output,
                    place,
                    is_correlated,
                    &self.types,
                ))?;
                None
            }
            (_, Expr::AnyOp { right, .. } | Expr::AllOp { right, .. })
                if matches!(**right, Expr::Subquery(_)) =>
            {
                let is_correlated = self.was_correlated;
                to_flow(subquery::rewrite_quantified(
                    expr,
                    first_output,
                    is_correlated,
                    &self.types,
                ))?;
                None
            }
            (_, Expr::Exists { subquery, .. }) if self.was_correlated => {
                to_flow(subquery::check_correlated_exists(subquery))?;
                None
            }
            _ if self.is_grouping_key(expr, open.outer_columns_before) => None,
            _ => to_flow(typed::rewrite(expr, &self.types))?,
        };
        self.types.set(expr, kind);
        Flow::Continue(())
    }
}
