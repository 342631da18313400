//! Turns a scan's filters into a predicate on offsets, timestamps and index keys. A filter that is
//! not understood becomes [`Predicate::All`].

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Like, Operator};

use super::converted_keys;
use super::functions::times::INSTANT;
use super::timestamps::{is_within_bounds, unclamped};
use super::transform::{self, Transformers, key_of, nanos_of};
use crate::event::schema::Type;
use crate::event::{KAFKA_HEADERS, KAFKA_KEY, Op};
use crate::sidecar::index::{Definition, Key, KeyRange, Predicate, Tag};
use crate::sql::table::{Origin, Table};

const MAX_DEPTH: usize = 48;
/// Starts the path of the record's key or of a header, to tell it from a path into the value.
const ENVELOPE: &str = "\0envelope";

struct PredicateBuilder<'a> {
    table: &'a Table,
    transformers: &'a Transformers,
}

/// The path to a value, and the type of the value.
type FieldPath<'a> = (Vec<&'a str>, &'a Type);

pub fn to_predicate(table: &Table, transformers: &Transformers, filters: &[Expr]) -> Predicate {
    Predicate::and(
        filters
            .iter()
            .map(|filter| PredicateBuilder { table, transformers }.rows_where(filter, true, 0)),
    )
}

impl<'a> PredicateBuilder<'a> {
    /// Selects the rows for which the condition is true or, if `is_true` is false, the rows for
    /// which it is false or null.
    fn rows_where(&self, condition: &Expr, is_true: bool, depth: usize) -> Predicate {
        let inner = |condition: &Expr, is_true| self.rows_where(condition, is_true, depth + 1);
        let join = |is_and: bool, terms: Vec<_>| {
            if is_and == is_true { Predicate::and(terms) } else { Predicate::or(terms) }
        };
        let compare = |subject: &Expr, op, value: &ScalarValue| {
            self.comparison(subject, op, value, is_true).unwrap_or(Predicate::All)
        };
        match condition {
            _ if depth > MAX_DEPTH => Predicate::All,
            Expr::Literal(value, _) if (*value == true.into()) != is_true => Predicate::or([]),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let terms = datafusion::logical_expr::utils::split_binary(condition, *op);
                join(
                    *op == Operator::And,
                    terms.into_iter().map(|term| inner(term, is_true)).collect(),
                )
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (&**left, op, &**right) {
                (
                    term,
                    Operator::IsNotDistinctFrom | Operator::IsDistinctFrom,
                    Expr::Literal(ScalarValue::Boolean(Some(true)), _),
                ) => inner(term, is_true == (*op == Operator::IsNotDistinctFrom)),
                (subject, op, Expr::Literal(value, _)) => {
                    comparison_op(*op).map_or(Predicate::All, |op| compare(subject, op, value))
                }
                (Expr::Literal(value, _), op, subject) => op
                    .swap()
                    .and_then(comparison_op)
                    .map_or(Predicate::All, |op| compare(subject, op, value)),
                _ => Predicate::All,
            },
            Expr::InList(InList { expr, list, negated }) => {
                let op = if *negated { Op::Ne } else { Op::Eq };
                join(
                    *negated,
                    list.iter()
                        .map(|item| {
                            item.as_literal()
                                .map_or(Predicate::All, |value| compare(expr, op, value))
                        })
                        .collect(),
                )
            }
            Expr::IsTrue(term) => inner(term, is_true),
            Expr::IsNotTrue(term) => inner(term, !is_true),
            _ if !is_true => Predicate::All,
            Expr::Not(term) | Expr::IsFalse(term) => {
                Predicate::and([inner(term, false), compare(term, Op::Eq, &false.into())])
            }
            Expr::Case(Case { expr: base, when_then_expr, else_expr }) => {
                let test = |when: &Expr| {
                    base.as_ref()
                        .map_or_else(|| when.clone(), |base| (**base).clone().eq(when.clone()))
                };
                let branches = when_then_expr.iter().map(|(when, then)| {
                    Predicate::and([inner(&test(when), true), inner(then, true)])
                });
                let otherwise = else_expr.iter().map(|otherwise| {
                    Predicate::and(
                        when_then_expr
                            .iter()
                            .map(|(when, _)| inner(&test(when), false))
                            .chain([inner(otherwise, true)]),
                    )
                });
                Predicate::or(branches.chain(otherwise))
            }
            Expr::Like(Like {
                negated: false,
                case_insensitive: false,
                expr,
                pattern,
                escape_char,
            }) => {
                let pattern = pattern
                    .as_literal()
                    .and_then(|pattern| pattern.try_as_str()?)
                    .unwrap_or_default();
                match pattern.split(['%', '_', '\\', escape_char.unwrap_or('%')]).next() {
                    None | Some("") => Predicate::All,
                    Some(prefix) => compare(expr, Op::Prefix, &prefix.into()),
                }
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "array_has" => {
                self.array_has(args).unwrap_or(Predicate::All)
            }
            flag => compare(flag, Op::Eq, &true.into()),
        }
    }

    fn comparison(
        &self,
        subject: &Expr,
        op: Op,
        value: &ScalarValue,
        is_true: bool,
    ) -> Option<Predicate> {
        if let Some((tag, unit, value)) = self.tag(subject, value) {
            return Some(tag_range(tag, if is_true { op } else { negate(op)? }, value, unit));
        }
        if !is_true || op == Op::Ne {
            return None;
        }
        if let Some(time) = instant_argument(subject) {
            return self.time_lookup(self.field(time)?, op, instant_of(value)?);
        }
        let (inner, cast) = match subject {
            Expr::Cast(cast) => (unclamped(&cast.expr), Some(cast.field.data_type())),
            _ => (subject, None),
        };
        match (self.field(inner), cast) {
            (Some((path, Type::Converted(conversion))), None) => {
                let ranges = converted_keys::ranges(conversion, op, value)?;
                self.any_of_ranges(&path, ranges)
            }
            (Some(field), None) => self.key_lookup(field, op, value),
            (Some((path, Type::Time)), Some(DataType::Timestamp(TimeUnit::Nanosecond, _))) => self
                .plain_lookup(
                    &path,
                    op,
                    &Key::instant(nanos_of(value).filter(|nanos| is_within_bounds(*nanos))?),
                ),
            (Some((path, Type::BigInt)), Some(DataType::Float64)) => {
                self.plain_lookup(&path, op, &key_of(value)?)
            }
            (Some(field), Some(kind)) if field.1.is_strings() && kind.is_string() => {
                self.key_lookup(field, op, value)
            }
            _ => None,
        }
        .or_else(|| self.transformed_lookup(subject, op, value))
    }

    /// Recognizes a subject that is the partition, offset or timestamp. Returns its tag, the number
    /// of value units in one tag unit, and the value.
    fn tag(&self, subject: &Expr, value: &ScalarValue) -> Option<(Tag, i128, i128)> {
        use TimeUnit::{Microsecond, Millisecond, Nanosecond};
        if let Some(time) = instant_argument(subject) {
            let is_timestamp = self.origin(&time.try_as_col()?.name)? == &Origin::Timestamp;
            return is_timestamp.then_some((Tag::Timestamp, 1_000_000, instant_of(value)?));
        }
        let (column, cast) = match subject {
            Expr::Cast(cast) => (cast.expr.try_as_col()?, Some(cast.field.data_type())),
            _ => (subject.try_as_col()?, None),
        };
        match (self.origin(&column.name)?, cast, value) {
            (Origin::Partition, None, ScalarValue::Int64(Some(value))) => {
                Some((Tag::Partition, 1, (*value).into()))
            }
            (Origin::Offset, None, ScalarValue::Int64(Some(value))) => {
                Some((Tag::Offset, 1, (*value).into()))
            }
            (Origin::Timestamp, Some(DataType::Int64), ScalarValue::Int64(Some(value))) => {
                Some((Tag::Timestamp, 1, (*value).into()))
            }
            (
                Origin::Timestamp,
                None | Some(DataType::Timestamp(Millisecond | Microsecond | Nanosecond, _)),
                _,
            ) => Some((Tag::Timestamp, 1_000_000, nanos_of(value)?)),
            _ => None,
        }
    }

    fn array_has(&self, args: &[Expr]) -> Option<Predicate> {
        let [array, Expr::Literal(value, _)] = args else { return None };
        let (path, Type::Array(element)) = self.field(array)? else { return None };
        self.key_lookup((path, element), Op::Eq, value)
    }

    /// Uses a plain index on the field or, for equality, all indexes with a transformer.
    fn key_lookup(
        &self,
        (path, kind): FieldPath,
        op: Op,
        value: &ScalarValue,
    ) -> Option<Predicate> {
        let input = transform::input(kind, value)?;
        if let Some(predicate) = self.plain_lookup(&path, op, &key_of(value)?) {
            return Some(predicate);
        }
        if op != Op::Eq {
            return None;
        }
        let lookups = self.indexes(&path).filter_map(|index| {
            let key = self.transformers.key_for_equality(index.transformer.as_ref()?, &input)?;
            Some(look_up(index, op, &key))
        });
        Some(Predicate::and(lookups))
    }

    fn time_lookup(&self, (path, kind): FieldPath, op: Op, nanos: i128) -> Option<Predicate> {
        match kind {
            Type::Time => self.plain_lookup(&path, op, &Key::instant(nanos)),
            Type::Converted(conversion) if conversion.to.is_time() => {
                self.any_of_ranges(&path, converted_keys::time_ranges(op, nanos))
            }
            _ => None,
        }
    }

    fn any_of_ranges(&self, path: &[&str], ranges: Vec<KeyRange>) -> Option<Predicate> {
        let index = self.indexes(path).find(|index| index.transformer.is_none())?;
        Some(Predicate::Keys { index: index.id(), ranges })
    }

    fn plain_lookup(&self, path: &[&str], op: Op, key: &Key) -> Option<Predicate> {
        self.any_of_ranges(path, vec![key.range(op)])
    }

    /// Uses an index whose transformer function is the same expression as the subject.
    fn transformed_lookup(&self, subject: &Expr, op: Op, value: &ScalarValue) -> Option<Predicate> {
        if self.table.indexes.iter().all(|index| index.transformer.is_none()) {
            return None;
        }
        let mut fields = Vec::new();
        let abstracted = subject.clone().transform_down(|expr| {
            Ok(match self.field(&expr) {
                Some(field) => {
                    let (path, kind) = field;
                    fields.push((
                        path.into_iter().map(str::to_owned).collect::<Vec<_>>(),
                        kind.clone(),
                    ));
                    Transformed::new(transform::field(), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(expr),
            })
        });
        fields.dedup();
        let abstracted = abstracted.ok()?.data;
        let [(path, kind)] = &*fields else { return None };
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        self.indexes(&path).find_map(|index| {
            let mark = self.transformers.key_prefix_if_same(
                index.transformer.as_ref()?,
                kind,
                &abstracted,
            )?;
            Some(look_up(index, op, &key_of(value)?.marked(mark)))
        })
    }

    fn indexes(&self, path: &[&str]) -> impl Iterator<Item = &'a Definition> {
        self.table.indexes.iter().filter(move |index| match path {
            [ENVELOPE, KAFKA_KEY] => index.is_on_key(),
            [ENVELOPE, KAFKA_HEADERS, name] => index.field.finds(&["event", KAFKA_HEADERS, name]),
            // It has the record's own key, and not a copy that a producer has put in the value.
            _ => !index.field.is_in_envelope() && index.field.finds(path),
        })
    }

    fn origin(&self, column: &str) -> Option<&'a Origin> {
        self.table
            .columns
            .iter()
            .find(|candidate| candidate.name == column)
            .map(|column| &column.origin)
    }

    fn field<'e>(&self, expr: &'e Expr) -> Option<FieldPath<'e>>
    where
        'a: 'e,
    {
        match expr {
            Expr::Column(column) => match self.origin(&column.name)? {
                Origin::Field(name, kind) => Some((vec![name], kind)),
                Origin::Key => Some((vec![ENVELOPE, KAFKA_KEY], &Type::Text)),
                _ => None,
            },
            Expr::ScalarFunction(ScalarFunction { func, args })
                if matches!(func.name(), "get_field" | "array_element") =>
            {
                let (base, steps) = args.split_first()?;
                if let (Some(column), [name]) = (base.try_as_col(), steps)
                    && self.origin(&column.name) == Some(&Origin::Headers)
                {
                    let name = name.as_literal()?.try_as_str()??;
                    return Some((vec![ENVELOPE, KAFKA_HEADERS, name], &Type::Text));
                }
                steps.iter().try_fold(self.field(base)?, |(mut path, kind), step| {
                    match (kind, step.as_literal()?.try_as_str()) {
                        (Type::Array(element), None) => Some((path, &**element)),
                        (Type::Map { value, .. }, Some(Some(key))) => {
                            path.push(key);
                            Some((path, &**value))
                        }
                        (Type::Struct(fields), Some(Some(name))) => {
                            let (name, kind) = fields.iter().find(|(field, _)| field == name)?;
                            path.push(name);
                            Some((path, kind))
                        }
                        _ => None,
                    }
                })
            }
            _ => None,
        }
    }
}

fn instant_argument(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.name() == INSTANT.name => call.args.first(),
        _ => None,
    }
}

fn instant_of(value: &ScalarValue) -> Option<i128> {
    if let ScalarValue::Decimal128(nanos, ..) = value { *nanos } else { None }
}

fn look_up(index: &Definition, op: Op, key: &Key) -> Predicate {
    Predicate::Keys { index: index.id(), ranges: vec![key.range(op)] }
}

fn comparison_op(operator: Operator) -> Option<Op> {
    Some(match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => Op::Eq,
        Operator::NotEq => Op::Ne,
        Operator::Lt => Op::Lt,
        Operator::LtEq => Op::Lte,
        Operator::Gt => Op::Gt,
        Operator::GtEq => Op::Gte,
        _ => return None,
    })
}

fn negate(op: Op) -> Option<Op> {
    Some(match op {
        Op::Eq => Op::Ne,
        Op::Ne => Op::Eq,
        Op::Lt => Op::Gte,
        Op::Gte => Op::Lt,
        Op::Gt => Op::Lte,
        Op::Lte => Op::Gt,
        _ => return None,
    })
}

fn tag_range(tag: Tag, op: Op, value: i128, unit: i128) -> Predicate {
    // The lowest tag that is at least the value, and the lowest that is above it.
    let at_least = (value + unit - 1).div_euclid(unit);
    let above = value.div_euclid(unit) + 1;
    let range = |range| Predicate::Tag(tag, range);
    match op {
        Op::Eq => range(at_least..above),
        Op::Lt => range(i128::MIN..at_least),
        Op::Lte => range(i128::MIN..above),
        Op::Gt => range(above..i128::MAX),
        Op::Gte => range(at_least..i128::MAX),
        Op::Ne => Predicate::or([range(i128::MIN..at_least), range(above..i128::MAX)]),
        _ => Predicate::All,
    }
}
