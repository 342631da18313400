//! Builds and reads pieces of SQL's syntax tree.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, UnaryOperator, Value,
};

/// A constant, as it is written.
#[derive(PartialEq)]
pub enum Literal {
    Null,
    Boolean,
    Number(String),
    Text(String),
}

impl Literal {
    pub fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Nested(inner) => Self::of(inner),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match Self::of(expr)? {
                Self::Number(digits) if !digits.starts_with('-') => {
                    Some(Self::Number(format!("-{digits}")))
                }
                _ => None,
            },
            Expr::Value(value) => match &value.value {
                Value::Null => Some(Self::Null),
                Value::Boolean(_) => Some(Self::Boolean),
                Value::Number(digits, _) => Some(Self::Number(digits.clone())),
                Value::SingleQuotedString(text) => Some(Self::Text(text.clone())),
                _ => None,
            },
            _ => None,
        }
    }
}

pub fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn number(number: impl ToString) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

pub fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: expr.into(), data_type, array: false, format: None }
}

/// It is null if no condition holds.
pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: branches
            .into_iter()
            .map(|(condition, result)| CaseWhen { condition, result })
            .collect(),
        else_result: None,
    }
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)));
    let args = FunctionArgumentList {
        duplicate_treatment: None,
        args: args.collect(),
        clauses: Vec::new(),
    };
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Replaces an expression by a call with it as the only argument.
pub fn wrap(expr: &mut Expr, name: &str) {
    *expr = call(name, [take(expr)]);
}

/// In lower case.
pub fn function_name(function: &Function) -> String {
    let last = function.name.0.last().and_then(|part| part.as_ident());
    last.map(|name| name.value.to_lowercase()).unwrap_or_default()
}

pub fn arguments(list: &mut FunctionArguments) -> impl Iterator<Item = &mut Expr> {
    let all = match list {
        FunctionArguments::List(list) => &mut *list.args,
        _ => &mut [],
    };
    all.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    })
}

/// Balances a long chain of `AND`s or `OR`s. The parser builds it as a left-deep tree, which is too
/// deep to recurse on.
pub fn balance(expr: &mut Expr) {
    const MIN_CHAIN: usize = 32;
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let op = op.clone();
    let chain = std::iter::successors(Some(&*expr), |node| match node {
        Expr::BinaryOp { left, op: other, .. } if *other == op => Some(left),
        _ => None,
    });
    if chain.take(MIN_CHAIN).count() < MIN_CHAIN {
        return;
    }
    let mut rest = take(expr);
    let mut terms = Vec::new();
    loop {
        match rest {
            Expr::BinaryOp { left, op: other, right } if other == op => {
                terms.push(*right);
                rest = *left;
            }
            first => {
                terms.push(first);
                break;
            }
        }
    }
    terms.reverse();
    while terms.len() > 1 {
        let mut pairs = std::mem::take(&mut terms).into_iter();
        while let Some(left) = pairs.next() {
            terms.push(match pairs.next() {
                Some(right) => {
                    Expr::BinaryOp { left: left.into(), op: op.clone(), right: right.into() }
                }
                None => left,
            });
        }
    }
    if let Some(tree) = terms.pop() {
        *expr = tree;
    }
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::Tuple(Vec::new()))
}
