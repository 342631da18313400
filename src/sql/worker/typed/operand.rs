//! An expression with its type, and the conversions between types.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{DataType, ExactNumberInfo, Expr, TimezoneInfo};
use parking_lot::Mutex;

use crate::event::decimal::Decimal;
use crate::event::schema::{MAX_PRECISION, Mixture, Primitive, Type};
use crate::sql::worker::ast::{self, Literal};
use crate::sql::worker::functions::json::TO_JSON;
use crate::sql::worker::functions::values::{PARSE, UNROUNDED};

pub static ANY_TEXT: LazyLock<Type> = LazyLock::new(Type::any_text);
pub static ANY_VALUE: LazyLock<Type> = LazyLock::new(Type::any_value);
/// A number of any type but a decimal.
pub static NUMBER: Type = Type::Double;
/// A decimal of any precision.
pub static DECIMAL: LazyLock<Type> =
    LazyLock::new(|| Type::converted(Primitive::Decimal { precision: MAX_PRECISION, scale: 0 }));

/// The types of the expressions that were visited, where they are known. They are kept by address,
/// so ask for one before its expression is moved.
#[derive(Default)]
pub struct Types<'t>(HashMap<usize, &'t Type>);

pub struct Operand<'e, 't> {
    pub expr: &'e mut Expr,
    pub kind: Option<&'t Type>,
    pub literal: Option<Literal>,
}

impl<'t> Types<'t> {
    pub fn of(&self, expr: &Expr) -> Option<&'t Type> {
        self.0.get(&std::ptr::from_ref(expr).addr()).copied()
    }

    pub fn set(&mut self, expr: &Expr, kind: Option<&'t Type>) {
        let address = std::ptr::from_ref(expr).addr();
        match kind {
            Some(kind) => self.0.insert(address, kind),
            None => self.0.remove(&address),
        };
    }

    pub fn operand<'e>(&self, expr: &'e mut Expr) -> Operand<'e, 't> {
        Operand::new(self.of(expr), expr)
    }

    pub fn operands<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Vec<Operand<'e, 't>> {
        exprs.into_iter().map(|expr| self.operand(expr)).collect()
    }
}

/// The type of an array that a query makes. A worker keeps one for each element type that it meets.
pub fn array_of(element: &Type) -> &'static Type {
    static KNOWN: Mutex<Vec<&Type>> = Mutex::new(Vec::new());
    let array = Type::Array(Box::new(element.clone()));
    let mut known = KNOWN.lock();
    if let Some(same) = known.iter().find(|other| ***other == array) {
        return same;
    }
    let array = Box::leak(Box::new(array));
    known.push(array);
    array
}

/// Reads the text of a mixed column as this type.
pub fn parsed(text: Expr, kind: &Type) -> Expr {
    ast::call(PARSE.name, [text, ast::text(serde_json::to_string(kind).unwrap_or_default())])
}

impl<'e, 't> Operand<'e, 't> {
    pub fn new(kind: Option<&'t Type>, expr: &'e mut Expr) -> Self {
        Self { literal: Literal::of(expr), kind, expr }
    }

    pub fn mixture(&self) -> Option<&'t Mixture> {
        if let Some(Type::Mixed(mixture)) = self.kind { Some(mixture) } else { None }
    }

    pub fn text_literal(&self) -> Option<&str> {
        if let Some(Literal::Text(text)) = &self.literal { Some(text) } else { None }
    }

    /// Whether SQL sees text.
    pub fn is_text(&self) -> bool {
        self.text_literal().is_some() || self.primitive() == Some(Primitive::String)
    }

    pub fn is_time(&self) -> bool {
        self.kind == Some(&Type::Time) || self.primitive().is_some_and(Primitive::is_time)
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self.primitive(), Some(Primitive::Decimal { .. }))
    }

    pub fn is_number(&self) -> bool {
        matches!(self.literal, Some(Literal::Number(_)))
            || self.primitive().is_some_and(Primitive::is_number)
    }

    pub fn is_null(&self) -> bool {
        self.literal == Some(Literal::Null)
    }

    pub fn wrap(&mut self, function: &str) {
        ast::wrap(self.expr, function);
    }

    pub fn cast(&mut self, to: DataType) {
        *self.expr = ast::cast(ast::take(self.expr), to);
        self.kind = None;
    }

    /// Reads a column of text as numbers. A value that is none then fails the query.
    pub fn read_as_number(&mut self) {
        if self.primitive() != Some(Primitive::String) || self.is_time() {
            return;
        }
        // Discovery has not seen these values, so they may be ids.
        if self.kind == Some(&ANY_TEXT) || self.kind == Some(&ANY_VALUE) {
            self.wrap(UNROUNDED.name);
        }
        self.read_as(self.mixture().map_or(Primitive::Double, Mixture::number_type));
    }

    /// A column that has only been null must not turn the integers beside it into doubles.
    pub fn read_beside_number(&mut self) {
        if self.kind.is_some_and(Type::is_unknown) {
            self.read_as(Primitive::BigInt);
        } else {
            self.read_as_number();
        }
    }

    fn read_as(&mut self, number: Primitive) {
        *self.expr = parsed(ast::take(self.expr), &Type::converted(number));
        self.kind = if matches!(number, Primitive::Decimal { .. }) {
            Some(&DECIMAL)
        } else {
            Some(&NUMBER)
        };
    }

    pub fn read_as_boolean(&mut self) {
        if self.mixture().is_some() {
            *self.expr = parsed(ast::take(self.expr), &Type::converted(Primitive::Boolean));
        }
    }

    /// For a function that compares an array's elements. Returns their type, if it has converted them.
    pub fn read_elements_by_meaning(&mut self) -> Option<Primitive> {
        let element = match self.read_as_list() {
            Some(Type::Mixed(mixture)) if mixture.has_numbers() => mixture.number_type(),
            Some(Type::Time) => Primitive::NanoTimestamp,
            _ => return None,
        };
        self.wrap(TO_JSON.name);
        *self.expr = parsed(ast::take(self.expr), &Type::Array(Box::new(Type::converted(element))));
        Some(element)
    }

    pub fn read_as_list(&mut self) -> Option<&'t Type> {
        if let Some(Type::Array(element)) = self.kind {
            return Some(element);
        }
        let element = self.mixture()?.element.as_ref()?;
        *self.expr = parsed(ast::take(self.expr), &Type::Array(Box::new(element.clone())));
        self.kind = None;
        Some(element)
    }

    pub fn read_as_timestamp(&mut self) {
        if self.kind == Some(&Type::Time) || self.mixture().is_some_and(Mixture::has_times) {
            self.cast(DataType::Timestamp(None, TimezoneInfo::None));
        }
    }

    /// A declared time is spelled as in its event, so it can stand wherever that text can.
    pub fn read_as_text(&mut self) {
        if self.primitive().is_some_and(Primitive::is_time) {
            self.cast(DataType::Varchar(None));
        }
    }

    /// DataFusion cuts a decimal's quotient or mean off after a few digits.
    pub fn read_decimal_as_double(&mut self) {
        if self.is_decimal() {
            self.cast(DataType::Double(ExactNumberInfo::None));
        }
    }

    /// Keeps a constant from being a double, which would round the decimal beside it.
    pub fn read_literal_as_decimal(&mut self) {
        let Some(Literal::Number(digits) | Literal::Text(digits)) = &self.literal else { return };
        let Some(number) = Decimal::parse(digits.as_bytes()) else { return };
        let (whole, scale) = number.places();
        let precision = (whole + scale).max(1);
        if precision <= MAX_PRECISION.into() && !digits.contains(['e', 'E']) {
            let to = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision, scale as i64));
            *self.expr = ast::cast(ast::text(digits), to);
        }
    }

    fn primitive(&self) -> Option<Primitive> {
        self.kind?.primitive()
    }
}
