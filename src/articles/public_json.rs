//! Turns an article with the field names of Wikimedia's Avro into the JSON that their API sends.

use crate::event::schema::{Occurrence, Schema};
use crate::event::walk;

pub const AVRO_NAME: &str = "wikimedia_enterprise.general.schema.Article";

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Rename(&'static str),
    Private,
    /// Private too. If it is true, the event is an internal message.
    MarksInternal,
    /// Other fields are left out when they are null, `""`, `0`, `false` or `[]`.
    KeepZero,
}

use Rule::{KeepZero, MarksInternal, Private, Rename};

/// The parent of the top-level fields.
pub const TOP: &str = "";
const ANY: &str = "*";
const TIME_PREFIX: &str = "date_";

/// A field's parent, its Avro name, and its rule.
const RULES: [(&str, &str, Rule); 23] = [
    ("version", "sizes", Rename("size")),
    ("diff", "sizes", Rename("size")),
    ("is_part_of", "sizes", Rename("size")),
    ("image", "contentUrl", Rename("content_url")),
    // These two really are crossed.
    ("probability", "falsy", Rename("true")),
    ("probability", "truthy", Rename("false")),
    (TOP, "version_identifier", Private),
    ("image", "thumbnail", Private),
    ("event", "is_internal_message", MarksInternal),
    ("referencerisk", "references", Private),
    ("referencerisk", "survival_ratio", Private),
    ("referencerisk", "reference_count", Private),
    ("namespace", "identifier", KeepZero),
    ("visibility", "text", KeepZero),
    ("visibility", "editor", KeepZero),
    ("visibility", "comment", KeepZero),
    ("referenceneed", "reference_need_score", KeepZero),
    ("referencerisk", "reference_risk_score", KeepZero),
    // The five numbers of each delta in `version.diff`.
    (ANY, "increase", KeepZero),
    (ANY, "decrease", KeepZero),
    (ANY, "sum", KeepZero),
    (ANY, "proportional_increase", KeepZero),
    (ANY, "proportional_decrease", KeepZero),
];

/// Top-level fields that the Avro always has. The public JSON never has the first.
const ALWAYS_IN_AVRO: [&str; 8] = [
    "version_identifier",
    "name",
    "identifier",
    "abstract",
    "watchers_count",
    "protection",
    "additional_entities",
    "redirects",
];

pub enum Visibility {
    Public,
    /// A message between Wikimedia's own services, which their API never sends.
    Internal,
}

/// How a field of the Avro shows in the public JSON.
pub struct PublicField<'a> {
    /// `None` if it is private.
    pub name: Option<&'a str>,
    /// Whether it is left out when its value [`is_zero`].
    pub omits_zero: bool,
    /// Counts only in a top-level object.
    pub marks_internal: bool,
}

pub fn public_field<'a>(parent: &str, name: &'a str) -> PublicField<'a> {
    let rule = rule(parent.as_bytes(), name.as_bytes());
    PublicField {
        name: public_name(parent, name),
        omits_zero: rule != Some(KeepZero),
        marks_internal: rule == Some(MarksInternal),
    }
}

/// Whether a string in this field is a time.
pub fn is_time(name: &str) -> bool {
    name.starts_with(TIME_PREFIX)
}

/// Appends the JSON of a field's value, as the API spells it.
pub fn write_public_value(name: &str, value: &[u8], public: &mut Vec<u8>) {
    Writer { public, visibility: Visibility::Public }.value(name.as_bytes(), value, 2);
}

/// For a whole article in compact JSON, under its Avro names.
pub fn write_public_json(article: &[u8], public: &mut Vec<u8>) -> Visibility {
    public.clear();
    public.reserve(article.len());
    let mut writer = Writer { public, visibility: Visibility::Public };
    writer.object(TOP.as_bytes(), article, 0);
    writer.visibility
}

/// Whether the value is an article under its Avro names, as weir once archived them.
pub fn has_avro_names(value: &[u8]) -> bool {
    let has = |name| walk::members(value).any(|(quoted, _)| walk::is_named(quoted, name));
    value.starts_with(br#"{"name":"#) && ALWAYS_IN_AVRO.into_iter().all(has)
}

/// The same fields under their public names. `None` if no event had the Avro names.
pub fn public_schema(found: &Schema) -> Option<Schema> {
    if ALWAYS_IN_AVRO.iter().any(|name| found.find(name) != Occurrence::Occurs) {
        return None;
    }
    Some(found.renamed(&|parent, name| public_name(parent, name).map(str::to_owned)))
}

/// A dotted path with each name as the API spells it. `None` if the field is private.
pub fn public_path(path: &str) -> Option<String> {
    let parents = [TOP].into_iter().chain(path.split('.'));
    let names = parents.zip(path.split('.')).map(|(parent, name)| public_name(parent, name));
    Some(names.collect::<Option<Vec<_>>>()?.join("."))
}

fn public_name<'a>(parent: &str, name: &'a str) -> Option<&'a str> {
    match rule(parent.as_bytes(), name.as_bytes()) {
        Some(Private | MarksInternal) => None,
        Some(Rename(public)) => Some(public),
        Some(KeepZero) | None => Some(name),
    }
}

fn rule(parent: &[u8], name: &[u8]) -> Option<Rule> {
    let found = RULES.iter().find(|(own_parent, own_name, _)| {
        own_name.as_bytes() == name && (*own_parent == ANY || own_parent.as_bytes() == parent)
    });
    found.map(|(.., rule)| *rule)
}

struct Writer<'a> {
    public: &'a mut Vec<u8>,
    visibility: Visibility,
}

impl Writer<'_> {
    /// Far beyond any article. What lies deeper is copied as it is, which bounds the recursion.
    const MAX_DEPTH: usize = 16;

    fn object(&mut self, parent: &[u8], object: &[u8], depth: usize) {
        self.public.push(b'{');
        for (quoted, value) in walk::members(object) {
            let name = walk::unquote(quoted);
            match rule(parent, &name) {
                Some(MarksInternal) if depth == 1 && value == b"true" => {
                    self.visibility = Visibility::Internal;
                    continue;
                }
                Some(Private | MarksInternal) => continue,
                Some(Rename(_)) | None if is_zero(value) => continue,
                Some(Rename(public)) => self.public.extend(format!("\"{public}\"").bytes()),
                Some(KeepZero) | None => self.public.extend_from_slice(quoted),
            }
            self.public.push(b':');
            self.value(&name, value, depth + 1);
            self.public.push(b',');
        }
        self.close(b'}');
    }

    fn value(&mut self, name: &[u8], value: &[u8], depth: usize) {
        match value.first() {
            Some(b'{') if depth < Self::MAX_DEPTH => self.object(name, value, depth),
            Some(b'[') if depth < Self::MAX_DEPTH => {
                self.public.push(b'[');
                for item in walk::elements(value) {
                    self.value(name, item, depth + 1);
                    self.public.push(b',');
                }
                self.close(b']');
            }
            Some(b'"') if name.starts_with(TIME_PREFIX.as_bytes()) => self.time(value),
            Some(b'-' | b'0'..=b'9') => self.number(value),
            _ => self.public.extend_from_slice(value),
        }
    }

    /// Go writes no trailing zeros in the fraction.
    fn time(&mut self, quoted: &[u8]) {
        match quoted.strip_suffix(b"Z\"") {
            Some(mut time) if time.contains(&b'.') => {
                while let Some(shorter) = time.strip_suffix(b"0") {
                    time = shorter;
                }
                self.public.extend_from_slice(time.strip_suffix(b".").unwrap_or(time));
                self.public.extend_from_slice(b"Z\"");
            }
            _ => self.public.extend_from_slice(quoted),
        }
    }

    /// Go writes no `.0`, and an exponent only outside this range.
    fn number(&mut self, spelling: &[u8]) {
        if !spelling.contains(&b'e') {
            return self.public.extend_from_slice(spelling.strip_suffix(b".0").unwrap_or(spelling));
        }
        let text = str::from_utf8(spelling).unwrap_or_default();
        match text.parse::<f64>() {
            Ok(number) if (1e-6..1e21).contains(&number.abs()) => {
                self.public.extend(number.to_string().bytes())
            }
            _ => self.public.extend_from_slice(spelling),
        }
    }

    fn close(&mut self, bracket: u8) {
        self.public.pop_if(|last| *last == b',');
        self.public.push(bracket);
    }
}

pub fn is_zero(value: &[u8]) -> bool {
    matches!(value, b"null" | b"\"\"" | b"0" | b"-0" | b"0.0" | b"-0.0" | b"false" | b"[]")
}
