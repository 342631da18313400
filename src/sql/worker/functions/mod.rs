//! The functions that weir adds to DataFusion's. Those named `weir_*` are not for users: `typed/` and
//! `corrections.rs` put them into queries.

pub mod json;
pub mod keys;
pub mod numbers;
pub mod times;
pub mod values;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::sql::QueryError;

pub const INTERNAL_PREFIX: &str = "weir_";

/// A function that takes arguments of any type, and checks them itself.
#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    /// `None` for one or more.
    arguments: Option<usize>,
    returns: fn(&ReturnFieldArgs) -> Result<DataType>,
    /// Takes the arguments and the type to return.
    run: fn(&[ArrayRef], &DataType) -> Result<ArrayRef>,
    simplify: Option<Simplify>,
    /// Names the result after the arguments' names, as if the function were not there.
    rename: Option<fn(&[String]) -> String>,
}

type Simplify = fn(Vec<Expr>, &SimplifyContext) -> Result<ExprSimplifyResult>;

#[derive(Debug)]
struct Udf(&'static Function, Signature);

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let all: [&[&Function]; 5] = [json::ALL, keys::ALL, numbers::ALL, times::ALL, values::ALL];
    all.into_iter().flatten().map(|function| Arc::new(function.udf()))
}

/// Whether it is one of weir's own, and shows in the name that DataFusion gives an expression.
pub fn changes_names(name: &str) -> bool {
    name.starts_with(INTERNAL_PREFIX)
        && ![numbers::WIDEN.name, numbers::NARROW.name].contains(&name)
}

impl Function {
    const fn new(
        name: &'static str,
        arguments: usize,
        returns: fn(&ReturnFieldArgs) -> Result<DataType>,
        run: fn(&[ArrayRef], &DataType) -> Result<ArrayRef>,
    ) -> Self {
        Self { name, arguments: Some(arguments), returns, run, simplify: None, rename: None }
    }

    pub fn call(&'static self, arguments: Vec<Expr>) -> Expr {
        self.udf().call(arguments)
    }

    fn udf(&'static self) -> ScalarUDF {
        Udf(self, Signature::variadic_any(Volatility::Immutable)).into()
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.0.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names: Vec<_> = arguments.iter().map(|expr| expr.schema_name().to_string()).collect();
        Ok(match self.0.rename {
            Some(rename) => rename(&names),
            None => format!("{}({})", self.0.name, names.join(",")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} needs its arguments to know its type", self.0.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let (name, given) = (self.0.name, arguments.arg_fields.len());
        let wanted = self.0.arguments.unwrap_or(given.max(1));
        if given != wanted {
            return plan_err!("{name} takes {wanted} arguments, and was given {given}");
        }
        Ok(Arc::new(Field::new(name, (self.0.returns)(&arguments)?, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let result = (self.0.run)(&arrays, call.return_field.data_type())?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ScalarValue::try_from_array(&result, 0)?.into());
        }
        Ok(result.into())
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        match self.0.simplify {
            Some(simplify) => simplify(arguments, context),
            None => Ok(ExprSimplifyResult::Original(arguments)),
        }
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

fn returns_text(_: &ReturnFieldArgs) -> Result<DataType> {
    Ok(DataType::Utf8)
}

fn first_type(arguments: &ReturnFieldArgs) -> Result<DataType> {
    Ok(arguments.arg_fields[0].data_type().clone())
}

fn texts(array: &ArrayRef) -> Result<StringArray> {
    Ok(cast(array, &DataType::Utf8)?.as_string::<i32>().clone())
}

/// Null stays null.
fn map_texts<T: AsRef<str>>(
    array: &ArrayRef,
    mut map: impl FnMut(&str) -> Result<Option<T>>,
) -> Result<ArrayRef> {
    let texts = texts(array)?;
    let mapped = texts.iter().map(|text| text.map_or(Ok(None), &mut map));
    Ok(Arc::new(mapped.collect::<Result<StringArray>>()?))
}

impl From<QueryError> for DataFusionError {
    fn from(error: QueryError) -> Self {
        Self::External(Box::new(error))
    }
}
