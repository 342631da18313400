//! Refuses what DataFusion would parse and then ignore, or answer wrongly.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArgumentClause, FunctionArguments, GroupByExpr, NamedWindowExpr,
    OrderByKind, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, Statement,
    TableFactor, Visit, Visitor, WindowType,
};

use crate::sql::QueryError;
use crate::sql::worker::ast::Literal;

const WINDOW_BASE: (&str, &str) = ("a window that extends another", "write it out in full");

/// Breaks with the construct and the way out.
struct Checker;

type Flow = ControlFlow<(&'static str, &'static str)>;

pub fn check(statement: &Statement) -> Result<(), QueryError> {
    match statement.visit(&mut Checker) {
        ControlFlow::Break((what, advice)) => {
            Err(QueryError::new(format!("{what} is not supported; {advice}")))
        }
        ControlFlow::Continue(()) => Ok(()),
    }
}

fn refuse(is_used: bool, problem: (&'static str, &'static str)) -> Flow {
    if is_used { Flow::Break(problem) } else { Flow::Continue(()) }
}

impl Visitor for Checker {
    type Break = (&'static str, &'static str);

    fn pre_visit_query(&mut self, query: &Query) -> Flow {
        let has_format = query.for_clause.is_some() || query.format_clause.is_some();
        refuse(has_format, ("a format in the query", "choose one with the header Accept"))?;
        refuse(query.settings.is_some(), ("SETTINGS", "leave it out"))?;
        refuse(query.fetch.is_some(), ("FETCH", "use LIMIT"))?;
        if let Some(OrderByKind::Expressions(terms)) =
            query.order_by.as_ref().map(|order| &order.kind)
        {
            let has_text =
                terms.iter().any(|term| matches!(Literal::of(&term.expr), Some(Literal::Text(_))));
            refuse(
                has_text,
                ("ORDER BY a string constant", "put a column's name in double quotes"),
            )?;
        }
        check_set_operations(&query.body)
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        refuse(
            select.projection.is_empty(),
            (
                "an empty select list",
                "write SELECT *, or put a name that is a keyword in double quotes",
            ),
        )?;
        refuse(select.prewhere.is_some(), ("PREWHERE", "use WHERE"))?;
        refuse(!select.connect_by.is_empty(), ("CONNECT BY", "use WITH RECURSIVE"))?;
        refuse(select.exclude.is_some(), ("EXCLUDE after a select list", "write * EXCEPT (a, b)"))?;
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        refuse(
            !modifiers.is_empty(),
            (
                "WITH ROLLUP, WITH CUBE, WITH TOTALS or the like",
                "write GROUP BY ROLLUP (a, b), CUBE (a, b) or GROUPING SETS (...)",
            ),
        )?;
        for item in &select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                refuse(options.opt_ilike.is_some(), ("* ILIKE", "list the columns"))?;
            }
        }
        select.named_window.iter().try_for_each(|window| {
            refuse(matches!(&window.1, NamedWindowExpr::WindowSpec(spec) if spec.window_name.is_some()), WINDOW_BASE)
        })
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Flow {
        if let TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } = factor {
            refuse(sample.is_some(), ("TABLESAMPLE", "use WHERE random() < 0.1"))?;
        }
        let TableFactor::Table { version, with_ordinality, partitions, .. } = factor else {
            return Flow::Continue(());
        };
        refuse(version.is_some(), ("a table's version", "use WHERE on kafka_timestamp"))?;
        refuse(*with_ordinality, ("WITH ORDINALITY", "use row_number() OVER ()"))?;
        refuse(!partitions.is_empty(), ("PARTITION after a table", "use WHERE on kafka_partition"))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
        match expr {
            Expr::SimilarTo { .. } => {
                refuse(true, ("SIMILAR TO", "use LIKE, or ~ with a regular expression"))
            }
            Expr::Cast { format, .. } => {
                refuse(format.is_some(), ("FORMAT in a cast", "use to_timestamp or date_format"))
            }
            Expr::Function(function) => check_function(function),
            _ => Flow::Continue(()),
        }
    }
}

fn check_set_operations(mut body: &SetExpr) -> Flow {
    while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
        let counts_rows = *op != SetOperator::Union && *set_quantifier == SetQuantifier::All;
        refuse(
            counts_rows,
            ("INTERSECT ALL or EXCEPT ALL", "leave out the ALL, or compare counts after GROUP BY"),
        )?;
        check_set_operations(right)?;
        body = left;
    }
    Flow::Continue(())
}

fn check_function(function: &Function) -> Flow {
    refuse(
        function.parameters != FunctionArguments::None,
        ("a list of parameters before a function's arguments", "give all in one"),
    )?;
    refuse(
        matches!(&function.over, Some(WindowType::WindowSpec(spec)) if spec.window_name.is_some()),
        WINDOW_BASE,
    )?;
    let FunctionArguments::List(list) = &function.args else { return Flow::Continue(()) };
    let is_ignored = |clause: &FunctionArgumentClause| {
        !matches!(
            clause,
            FunctionArgumentClause::OrderBy(_) | FunctionArgumentClause::IgnoreOrRespectNulls(_)
        )
    };
    refuse(
        list.clauses.iter().any(is_ignored),
        ("this clause among a function's arguments", "use a subquery"),
    )
}
