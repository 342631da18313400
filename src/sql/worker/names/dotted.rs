//! Lets `log.level` find a column or a member that is named "log.level".

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
};

use super::Resolver;

/// A longer path is taken as it is written, since each dot doubles the spellings to try.
const MAX_SEGMENTS: usize = 8;

impl Resolver<'_> {
    /// If some of the path's dots are part of names, returns an expression with the first value
    /// that any spelling has.
    pub(super) fn with_dotted_names(&mut self, path: &[Ident]) -> Option<Expr> {
        if path.len() > MAX_SEGMENTS
            || !self.tables.iter().any(|(_, table)| table.has_dotted_names())
        {
            return None;
        }
        let mut found = spellings(path);
        found.retain_mut(|spelling| {
            let resolved = self.resolve(&mut spelling.iter_mut().collect::<Vec<_>>());
            let is_as_written = spelling.len() == path.len();
            resolved
                .is_ok_and(|column| column.kind.is_some() || (is_as_written && column.length > 0))
        });
        if found.iter().all(|spelling| spelling.len() == path.len()) {
            return None;
        }
        let mut exprs: Vec<_> = found.into_iter().map(path_expr).collect();
        if exprs.len() == 1 { exprs.pop() } else { Some(coalesce(exprs)) }
    }
}

/// Each way to join neighbours that are not in quotes. The path as written comes first.
fn spellings(path: &[Ident]) -> Vec<Vec<Ident>> {
    let Some((first, rest)) = path.split_first() else { return vec![Vec::new()] };
    let mut all = Vec::new();
    for mut spelling in spellings(rest) {
        all.push([std::slice::from_ref(first), &spelling].concat());
        if let Some(next) = spelling.first_mut()
            && first.quote_style.is_none()
            && next.quote_style.is_none()
        {
            next.value = format!("{}.{}", first.value, next.value);
            next.span = first.span.union(&next.span);
            all.push(spelling);
        }
    }
    all
}

fn path_expr(path: Vec<Ident>) -> Expr {
    match <[Ident; 1]>::try_from(path) {
        Ok([name]) => Expr::Identifier(name),
        Err(path) => Expr::CompoundIdentifier(path),
    }
}

fn coalesce(exprs: Vec<Expr>) -> Expr {
    let args = exprs.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)));
    let args = FunctionArgumentList {
        duplicate_treatment: None,
        args: args.collect(),
        clauses: Vec::new(),
    };
    Expr::Function(Function {
        name: vec![Ident::new("coalesce")].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
