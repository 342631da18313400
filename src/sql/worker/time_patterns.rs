//! Translates other engines' patterns for times into those of `strftime`, which DataFusion takes.

use crate::sql::QueryError;
use crate::sql::protocol::excerpt;

pub struct PatternSyntax {
    example: &'static str,
    /// Encloses text that stays as it is.
    quote: char,
    /// Whether a run of one letter is one field, in exactly that case.
    has_runs: bool,
    /// Of those that start alike, the longer comes first.
    fields: &'static [(&'static str, &'static str)],
}

/// Java's `DateTimeFormatter`, as in Spark and ksqlDB. `YYYY` and `DD` are left out: they are
/// nearly always mistakes for `yyyy` and `dd`.
#[rustfmt::skip]
pub const SPARK: PatternSyntax = PatternSyntax {
    example: "yyyy-MM-dd HH:mm:ss.SSS",
    quote: '\'',
    has_runs: true,
    fields: &[
        ("yyyy", "%Y"), ("uuuu", "%Y"), ("yy", "%y"), ("y", "%Y"),
        ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%-m"),
        ("dd", "%d"), ("d", "%-d"), ("DDD", "%j"), ("D", "%-j"),
        ("EEEE", "%A"), ("EEE", "%a"), ("EE", "%a"), ("E", "%a"),
        ("HH", "%H"), ("H", "%-H"), ("hh", "%I"), ("h", "%-I"), ("a", "%p"),
        ("mm", "%M"), ("m", "%-M"), ("ss", "%S"), ("s", "%-S"),
        ("SSSSSSSSS", "%9f"), ("SSSSSS", "%6f"), ("SSS", "%3f"),
        ("XXX", "%:z"), ("xxx", "%:z"), ("XX", "%z"), ("xx", "%z"), ("Z", "%z"), ("T", "T"),
    ],
};

#[rustfmt::skip]
pub const POSTGRES: PatternSyntax = PatternSyntax {
    example: "YYYY-MM-DD HH24:MI:SS.MS",
    quote: '"',
    has_runs: false,
    fields: &[
        ("YYYY", "%Y"), ("YY", "%y"), ("IYYY", "%G"), ("IW", "%V"),
        ("MONTH", "%B"), ("MON", "%b"), ("MM", "%m"),
        ("DDD", "%j"), ("DD", "%d"), ("DAY", "%A"), ("DY", "%a"),
        ("HH24", "%H"), ("HH12", "%I"), ("HH", "%I"), ("AM", "%p"), ("PM", "%p"),
        ("MI", "%M"), ("SS", "%S"), ("MS", "%3f"), ("US", "%6f"), ("T", "T"),
    ],
};

/// A pattern with a `%` is one of `strftime` already.
pub fn to_strftime(pattern: &str, syntax: &PatternSyntax) -> Result<String, QueryError> {
    if pattern.contains('%') || pattern == "pretty" || pattern == "ISO8601" {
        return Ok(pattern.to_owned());
    }
    let mut translated = String::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let (text, length) = if first == syntax.quote {
            let text = rest[1..].split(syntax.quote).next().unwrap_or_default();
            (if text.is_empty() { &rest[..1] } else { text }, text.len() + 2)
        } else if first.is_ascii_alphabetic() {
            let (name, field) = syntax.field_at(rest).ok_or_else(|| {
                QueryError::new(format!(
                    "the pattern '{}' has a field that is not known, at '{}'; write it as in '{}', or as in '%Y-%m-%d %H:%M:%S'",
                    excerpt(pattern),
                    excerpt(rest),
                    syntax.example
                ))
            })?;
            (field, name.len())
        } else {
            (&rest[..first.len_utf8()], first.len_utf8())
        };
        translated += text;
        rest = rest.get(length..).unwrap_or_default();
    }
    Ok(translated)
}

/// For reading a time. If the pattern has only a part of the time of day, DataFusion takes midnight.
pub fn for_parsing(pattern: &str) -> Result<String, QueryError> {
    let translated = to_strftime(pattern, &SPARK)?;
    let fields = translated.replace("%-", "%");
    let has = |wanted: &[&str]| wanted.iter().any(|field| fields.contains(field));
    let advice = if has(&["%H", "%k", "%I", "%l"]) && !has(&["%M"]) {
        "has hours but no minutes; add ':00' to the text with ||, and ':mm' to the pattern"
    } else if has(&["%I", "%l"]) && !has(&["%p", "%P"]) {
        "has hours from 1 to 12 but no AM or PM; write HH for hours from 0 to 23"
    } else if has(&["%M"]) && !has(&["%H", "%k", "%I", "%l"]) {
        "has minutes but no hours; the month is MM"
    } else {
        // This one takes `Z` too.
        return Ok(translated.replace("%:z", "%#z").replace("%z", "%#z"));
    };
    Err(QueryError::new(format!("the pattern '{}' {advice}", excerpt(pattern))))
}

impl PatternSyntax {
    fn field_at(&self, text: &str) -> Option<(&'static str, &'static str)> {
        let first = text.chars().next()?;
        let run = &text[..text.len() - text.trim_start_matches(first).len()];
        let is_next = |name: &str| {
            if self.has_runs {
                run == name
            } else {
                text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            }
        };
        self.fields.iter().copied().find(|(name, _)| is_next(name))
    }
}
