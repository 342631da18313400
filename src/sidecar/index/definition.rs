//! The definition of an index: a field and an optional transformer function.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::event::{Event, Filter, KAFKA_KEY, Path, Scalar};

/// Raise it when a value gets other keys than before, so that indexes are built anew.
const FORMAT: u32 = 3;
const MAX_TRANSFORMER_BYTES: usize = 1024;

static KEY_PATH: LazyLock<Path> = LazyLock::new(|| Path::exact(&["event", KAFKA_KEY]));

/// Definitions are equal if their transformers differ only in spacing and in the case of words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub field: Path,
    /// The expression as the user wrote it.
    pub transformer: Option<String>,
}

impl Definition {
    pub fn new(field: &str, transformer: Option<&str>) -> Result<Self, String> {
        let field = Path::parse(field).map_err(|error| format!("field: {error}"))?;
        let transformer =
            transformer.map(str::trim).filter(|text| !matches!(&*canonical(text), "" | "$field"));
        if transformer.is_some_and(|text| text.len() > MAX_TRANSFORMER_BYTES) {
            return Err(format!(
                "transformerFunction: it is over the limit of {MAX_TRANSFORMER_BYTES} bytes"
            ));
        }
        Ok(Self { field, transformer: transformer.map(str::to_owned) })
    }

    /// Of its job.
    pub fn id(&self) -> u64 {
        xxh3_64(format!("{}-{FORMAT}", self.name()).as_bytes())
    }

    /// Of its entry in the catalog, which is the same in every release.
    pub(in crate::sidecar) fn catalog_id(&self) -> u64 {
        xxh3_64(self.name().as_bytes())
    }

    /// SQL calls the record's key `kafka_key`, and filters call it `event.kafka_key`.
    pub fn is_on_key(&self) -> bool {
        self.field.segments() == [KAFKA_KEY] || self.field.segments() == KEY_PATH.segments()
    }

    /// Whether it has the values that a filter finds at this path.
    pub fn covers(&self, path: &Path) -> bool {
        self.field == *path || (self.is_on_key() && path.segments() == KEY_PATH.segments())
    }

    /// What it has of an event or a tombstone.
    pub(super) fn values<'a>(&self, event: &'a Event) -> Vec<Scalar<'a>> {
        let mut values = Filter::values(event, &self.field);
        if !self.is_on_key() {
            return values;
        }
        if !self.field.is_in_envelope() {
            values.extend(Filter::values(event, &KEY_PATH));
        }
        // SQL compares the text of a key that a schema makes a number or an object.
        if let Some(text) = event.envelope.key_text()
            && !values.iter().any(|value| value.is_string && *value.text == *text.as_bytes())
        {
            values.push(Scalar::string(text.into_owned().into()));
        }
        values
    }

    pub(in crate::sidecar) fn name(&self) -> String {
        format!(
            "index {}\0{}",
            self.field,
            canonical(self.transformer.as_deref().unwrap_or_default())
        )
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.transformer {
            Some(text) => {
                formatter.write_str(&canonical(text).replace("$field", &self.field.to_string()))
            }
            None => self.field.fmt(formatter),
        }
    }
}

/// Normalises an expression to lower case, with no space next to a bracket or a comma and at most
/// one elsewhere. Quoted text is unchanged. So is any expression with escapes, dollar quotes or
/// comments, because its quoting is hard to parse.
fn canonical(expression: &str) -> String {
    if ["\\", "$$", "--", "/*"].iter().any(|mark| expression.contains(mark)) {
        return expression.to_owned();
    }
    let is_delimiter = |character: char| "(),".contains(character);
    let mut text = String::new();
    let mut quote = None;
    let mut has_pending_space = false;
    for character in expression.chars() {
        match quote {
            Some(opener) => {
                if character == opener {
                    quote = None;
                }
                text.push(character);
            }
            None if character.is_whitespace() => has_pending_space = true,
            None => {
                if std::mem::take(&mut has_pending_space)
                    && !is_delimiter(character)
                    && !text.ends_with(is_delimiter)
                {
                    text.push(' ');
                }
                if "'\"`".contains(character) {
                    quote = Some(character);
                }
                text.push(character.to_ascii_lowercase());
            }
        }
    }
    text
}
