//! Compiles transformer functions, and turns their results into keys.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{ExprWithAlias, VisitMut};
use datafusion::sql::sqlparser::tokenizer::Token;
use parking_lot::Mutex;

use super::functions::times::unit_nanos;
use super::names::Resolver;
use super::{corrections, error, syntax};
use crate::config::Size;
use crate::event::schema::Type;
use crate::sidecar::index::{Input, Key, UNKNOWN};
use crate::sql::QueryError;

const FIELD: &str = "$field";
const MAX_CACHED: usize = 1024;
const BATCH_ROWS: usize = 1024;

pub struct Transformers {
    state: SessionState,
    compiled: Mutex<HashMap<(String, u8), Arc<Compiled>>>,
}

/// An expression, compiled for one input type.
struct Compiled {
    /// The simplified form, which is how the expression appears in a query's filters.
    logical: Expr,
    physical: Arc<dyn PhysicalExpr>,
    schema: Arc<Schema>,
}

pub fn field() -> Expr {
    Expr::Column(Column::new_unqualified(FIELD))
}

/// Converts a value to the input that a column of this type would give. Returns `None` if the
/// column has mixed types or the value has another type.
pub fn input(kind: &Type, value: &ScalarValue) -> Option<Input> {
    match (kind, value) {
        _ if kind.is_strings() => Some(Input::Text(value.try_as_str()??.to_owned())),
        (Type::BigInt, ScalarValue::Int64(integer)) => integer.map(Input::BigInt),
        (Type::Double, ScalarValue::Float64(float)) => float.map(Input::Double),
        (Type::Boolean, ScalarValue::Boolean(flag)) => flag.map(Input::Boolean),
        _ => None,
    }
}

/// Returns `None` for null, and for types that cannot be indexed.
pub fn key_of(value: &ScalarValue) -> Option<Key> {
    match value {
        ScalarValue::Boolean(flag) => flag.map(Key::boolean),
        ScalarValue::Date32(days) => days.map(|days| Key::number(days.into())),
        _ if value.data_type().is_string() => Some(Key::text(value.try_as_str()??.as_bytes())),
        _ if value.data_type().is_integer() => value.to_string().parse().ok().map(Key::integer),
        _ if value.data_type().is_floating() => {
            let ScalarValue::Float64(Some(number)) = value.cast_to(&DataType::Float64).ok()? else {
                return None;
            };
            // Arrow puts -0.0 below 0.0, and the two share a key.
            if number.is_nan() {
                return None;
            }
            Some(if number == 0.0 { Key::number(number).inexact() } else { Key::number(number) })
        }
        _ => nanos_of(value).map(Key::instant),
    }
}

pub fn nanos_of(value: &ScalarValue) -> Option<i128> {
    let (ScalarValue::TimestampSecond(count, _)
    | ScalarValue::TimestampMillisecond(count, _)
    | ScalarValue::TimestampMicrosecond(count, _)
    | ScalarValue::TimestampNanosecond(count, _)) = value
    else {
        return None;
    };
    let DataType::Timestamp(unit, _) = value.data_type() else { return None };
    count.map(|count| i128::from(count) * unit_nanos(unit))
}

fn scalar(input: &Input) -> ScalarValue {
    match input {
        Input::Text(text) => text.as_str().into(),
        Input::BigInt(integer) => (*integer).into(),
        Input::Double(float) => (*float).into(),
        Input::Boolean(flag) => (*flag).into(),
    }
}

/// One input of each type.
fn samples() -> [Input; 4] {
    [Input::Text(String::new()), Input::BigInt(0), Input::Double(0.0), Input::Boolean(false)]
}

impl Transformers {
    pub fn new(state: SessionState) -> Self {
        Self { state, compiled: Mutex::default() }
    }

    /// Computes the index key of each input. Fails if the expression compiles for no input type.
    pub fn keys(
        &self,
        expression: &str,
        inputs: &[Input],
    ) -> Result<Vec<Option<Vec<u8>>>, QueryError> {
        let mut keys = vec![None; inputs.len()];
        let mut errors = Vec::new();
        for sample in samples() {
            let compiled = match self.compile(expression, &sample) {
                Ok(compiled) => compiled,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            let indexes: Vec<usize> =
                (0..inputs.len()).filter(|index| inputs[*index].mark() == sample.mark()).collect();
            for indexes in indexes.chunks(BATCH_ROWS) {
                let evaluate = |indexes: &[usize]| {
                    compiled.evaluate(indexes.iter().map(|index| scalar(&inputs[*index])))
                };
                let batch_results = evaluate(indexes).ok();
                for (row, &index) in indexes.iter().enumerate() {
                    // If the batch failed, evaluate each value alone so the others get keys.
                    let result = match &batch_results {
                        Some(results) => ScalarValue::try_from_array(results, row),
                        None => evaluate(&[index])
                            .and_then(|results| ScalarValue::try_from_array(&results, 0)),
                    };
                    keys[index] = match result {
                        Ok(value) if value.is_null() => None,
                        result => Some(result.ok().as_ref().and_then(key_of).map_or_else(
                            || UNKNOWN.to_vec(),
                            |key| key.marked(sample.mark()).into_bytes(),
                        )),
                    };
                }
            }
        }
        if errors.len() == samples().len() { Err(errors.swap_remove(0)) } else { Ok(keys) }
    }

    /// Returns the key that all events have whose field equals the input.
    pub fn key_for_equality(&self, expression: &str, input: &Input) -> Option<Key> {
        // -0.0 may compare equal to 0.0, yet give a different result.
        if *input == Input::Double(0.0) {
            return None;
        }
        let result = self.compile(expression, input).ok()?.result(scalar(input))?;
        Some(key_of(&result)?.marked(input.mark()))
    }

    /// Returns the first byte of the keys to look up, if `subject` is this expression applied to a
    /// field of this type.
    pub fn key_prefix_if_same(&self, expression: &str, kind: &Type, subject: &Expr) -> Option<u8> {
        let sample = samples().into_iter().find(|sample| input(kind, &scalar(sample)).is_some())?;
        let compiled = self
            .compile(expression, &sample)
            .ok()
            .filter(|compiled| compiled.logical == *subject)?;
        // Events without the field have no key, so the index is usable only if null gives null.
        let null_result =
            compiled.result(ScalarValue::try_from(scalar(&sample).data_type()).ok()?)?;
        if null_result.is_null() { Some(sample.mark()) } else { None }
    }

    fn compile(&self, expression: &str, sample: &Input) -> Result<Arc<Compiled>, QueryError> {
        let cache_key = (expression.to_owned(), sample.mark());
        if let Some(compiled) = self.compiled.lock().get(&cache_key) {
            return Ok(compiled.clone());
        }
        let compiled =
            Arc::new(Compiled::new(&self.state, expression, scalar(sample).data_type())?);
        let mut cache = self.compiled.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(cache_key, compiled.clone());
        Ok(compiled)
    }
}

impl Compiled {
    fn new(state: &SessionState, expression: &str, input: DataType) -> Result<Self, QueryError> {
        let mut tokens = syntax::tokenize(expression)?;
        let is_field = |token: &Token| matches!(token, Token::Placeholder(name) if name.eq_ignore_ascii_case(FIELD));
        let mut uses_field = false;
        for token in &mut tokens {
            if is_field(&token.token) {
                token.token = Token::make_word(FIELD, Some('"'));
                uses_field = true;
            }
        }
        if !uses_field {
            return Err(QueryError::new(format!("it must use {FIELD}, as in UPPER({FIELD})")));
        }
        let mut expr = syntax::parse_expr(&tokens)?;
        // It must come out as it does in a query.
        if let ControlFlow::Break(error) = expr.visit(&mut Resolver::default()) {
            return Err(error);
        }

        let to_query_error = |error| error::explain(&error, &tokens, state, Size(0));
        let schema = Arc::new(Schema::new(vec![Field::new(FIELD, input, true)]));
        let columns = Arc::new(DFSchema::try_from(schema.clone()).map_err(to_query_error)?);
        let logical = state
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &columns)
            .map_err(to_query_error)?;
        if logical.exists(|part| Ok(!is_deterministic_scalar(part))).map_err(to_query_error)? {
            return Err(QueryError::new(
                "it must be deterministic and scalar: no now(), random(), aggregate or subquery",
            ));
        }
        let context = SimplifyContext::builder()
            .with_schema(columns.clone())
            .with_config_options(state.config_options().clone());
        let simplifier = ExprSimplifier::new(context.build());
        let logical = simplifier
            .coerce(logical, &columns)
            .and_then(|expr| corrections::correct(expr, &columns))
            .and_then(|expr| simplifier.simplify(expr.data))
            .map_err(to_query_error)?;
        Ok(Self {
            physical: state
                .create_physical_expr(logical.clone(), &columns)
                .map_err(to_query_error)?,
            logical,
            schema,
        })
    }

    fn evaluate(&self, inputs: impl Iterator<Item = ScalarValue>) -> Result<ArrayRef> {
        let batch =
            RecordBatch::try_new(self.schema.clone(), vec![ScalarValue::iter_to_array(inputs)?])?;
        self.physical.evaluate(&batch)?.into_array(batch.num_rows())
    }

    fn result(&self, input: ScalarValue) -> Option<ScalarValue> {
        ScalarValue::try_from_array(&self.evaluate([input].into_iter()).ok()?, 0).ok()
    }
}

fn is_deterministic_scalar(part: &Expr) -> bool {
    match part {
        Expr::ScalarFunction(function) => {
            function.func.signature().volatility == Volatility::Immutable
        }
        Expr::AggregateFunction(_)
        | Expr::WindowFunction(_)
        | Expr::Unnest(_)
        | Expr::Placeholder(_) => false,
        Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) => false,
        _ => true,
    }
}
