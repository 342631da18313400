//! The types of columns.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::kinds::{
    FRACTION, HUGE, INSTANT, LOOSE_TIME, NON_FINITE, NUMBERS, OBJECT, OPEN, QUOTED_FRACTION,
    QUOTED_HUGE, QUOTED_NUMBERS, STRINGS, WIDE_INTEGER,
};

pub const MAX_PRECISION: u8 = 38;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Type {
    /// Strings, none of which is a number or has a time of day.
    Text,
    /// Strings that are all dates or times.
    Time,
    /// Strings as their text, and any other value as its JSON.
    Mixed(Box<Mixture>),
    BigInt,
    Double,
    Boolean,
    Struct(Vec<(String, Type)>),
    Array(Box<Type>),
    /// With the keys that were seen, so that a query may spell them in any case.
    Map {
        value: Box<Type>,
        keys: Vec<String>,
    },
    /// A declared or pinned type whose values JSON spells in another way.
    Converted(Conversion),
}

/// What is known of values that have no one type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mixture {
    pub(super) kinds: u16,
    /// Of the values that are objects.
    pub members: Vec<(String, Type)>,
    /// If some values are arrays: the type of their elements and of the other values.
    pub element: Option<Type>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversion {
    pub to: Primitive,
    /// Whether a value that does not fit is null. Otherwise it fails the query.
    pub nulls_misfits: bool,
    /// The JSON that an absent field stands for, as in Protobuf.
    pub default: Option<String>,
}

/// Stored, so new variants go last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Primitive {
    String,
    BigInt,
    Double,
    Boolean,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    /// In microseconds.
    Timestamp,
    NanoTimestamp,
    /// In microseconds, without a zone.
    LocalTimestamp,
}

impl Type {
    /// Text of which nothing is known.
    pub fn unknown() -> Self {
        Self::Mixed(Box::default())
    }

    /// Text that may spell anything, such as what a JSON function returns.
    pub fn any_text() -> Self {
        Self::Mixed(Box::new(Mixture { kinds: STRINGS & !QUOTED_HUGE, ..Mixture::default() }))
    }

    /// The text of any JSON value, such as a member that discovery has not listed.
    pub fn any_value() -> Self {
        Self::Mixed(Box::new(Mixture { kinds: STRINGS | NUMBERS | OPEN, ..Mixture::default() }))
    }

    pub fn converted(to: Primitive) -> Self {
        Self::Converted(Conversion { to, nulls_misfits: false, default: None })
    }

    /// Whether nothing but strings was seen.
    pub fn is_strings(&self) -> bool {
        match self {
            Self::Mixed(mixture) => mixture.kinds != 0 && mixture.kinds & !STRINGS == 0,
            other => matches!(other, Self::Text | Self::Time),
        }
    }

    /// Whether nothing but nulls and empty objects was seen.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Mixed(mixture) if mixture.kinds & !OBJECT == 0 && mixture.members.is_empty())
    }

    /// What SQL sees, unless that is a struct, an array or a map.
    pub fn primitive(&self) -> Option<Primitive> {
        match self {
            Self::Text | Self::Time | Self::Mixed(_) => Some(Primitive::String),
            Self::BigInt => Some(Primitive::BigInt),
            Self::Double => Some(Primitive::Double),
            Self::Boolean => Some(Primitive::Boolean),
            Self::Converted(conversion) => Some(conversion.to),
            Self::Struct(_) | Self::Array(_) | Self::Map { .. } => None,
        }
    }

    /// The fields of a struct, or of those mixed values that are objects.
    pub fn members(&self) -> &[(String, Type)] {
        match self {
            Self::Struct(members) => members,
            Self::Mixed(mixture) => &mixture.members,
            _ => &[],
        }
    }

    /// Whether the test holds for this type or for one inside it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || self.members().iter().any(|(_, member)| member.any(test))
            || matches!(self, Self::Array(inner) | Self::Map { value: inner, .. } if inner.any(test))
    }
}

impl Mixture {
    /// Whether some values are JSON numbers.
    pub fn has_numbers(&self) -> bool {
        self.kinds & NUMBERS != 0
    }

    pub fn has_quoted_numbers(&self) -> bool {
        self.kinds & QUOTED_NUMBERS != 0
    }

    /// Whether some values have a date and a time of day.
    pub fn has_times(&self) -> bool {
        self.kinds & (INSTANT | LOOSE_TIME) != 0
    }

    /// Whether it may have members or elements that discovery has not listed.
    pub fn is_open(&self) -> bool {
        self.kinds & OPEN != 0 || self.kinds & !OBJECT == 0 && self.members.is_empty()
    }

    /// The type in which to calculate with its numbers, in quotes or not.
    pub fn number_type(&self) -> Primitive {
        let has = |kinds| self.kinds & kinds != 0;
        if has(FRACTION | QUOTED_FRACTION | NON_FINITE) || !has(NUMBERS | QUOTED_NUMBERS) {
            Primitive::Double
        } else if has(HUGE | QUOTED_HUGE) {
            Primitive::Decimal { precision: MAX_PRECISION, scale: 0 }
        } else {
            Primitive::BigInt
        }
    }

    /// Whether [`Self::number_type`] may round some of them, or be too small.
    pub fn has_long_numbers(&self) -> bool {
        self.kinds & (HUGE | QUOTED_HUGE) != 0
            || (self.kinds & WIDE_INTEGER != 0 && self.number_type() == Primitive::Double)
    }
}

impl Primitive {
    pub fn is_number(self) -> bool {
        matches!(self, Self::BigInt | Self::Double | Self::Decimal { .. })
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::NanoTimestamp | Self::LocalTimestamp)
    }
}

/// Uses Spark's name.
impl fmt::Display for Primitive {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::String => "string",
            Self::BigInt => "bigint",
            Self::Double => "double",
            Self::Boolean => "boolean",
            Self::Date => "date",
            Self::Timestamp | Self::NanoTimestamp => "timestamp",
            Self::LocalTimestamp => "timestamp_ntz",
            Self::Decimal { precision, scale } => {
                return write!(formatter, "decimal({precision},{scale})");
            }
        })
    }
}
