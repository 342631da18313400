//! Validates a record in one pass, and records the positions of its top-level members.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::{Level, Simd, dispatch};
use memchr::memmem::Finder;

use super::string::string_end;

/// Why the bytes are not an event, and the index at which the scan failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}")]
pub struct ScanError {
    pub kind: ScanErrorKind,
    pub at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScanErrorKind {
    #[error("the JSON ends before it is complete")]
    Truncated,
    #[error("malformed JSON: expected {0}")]
    Expected(&'static str),
    #[error("malformed JSON: a string holds a bad escape or an unescaped control character")]
    BadString,
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("an event must be a JSON object")]
    NotAnObject,
    #[error("the JSON is nested deeper than the limit of {0} (limits.nesting)")]
    TooDeep(usize),
}

/// The position of one `"name":value` in compact JSON.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub start: u32,
    pub value: u32,
    pub end: u32,
}

impl Member {
    pub fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The name, with its quotes.
    pub fn name(self, json: &[u8]) -> &[u8] {
        &json[self.start as usize..self.value as usize - 1]
    }

    pub fn value(self, json: &[u8]) -> &[u8] {
        &json[self.value as usize..self.end as usize]
    }
}

/// A valid object without white space or raw Unicode line separators.
pub struct Scanned<'a> {
    pub json: Cow<'a, [u8]>,
    pub members: Vec<Member>,
}

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Validates a whole record. Borrows the bytes unless white space must be dropped or a line
/// separator escaped.
pub fn scan(record: &[u8], max_depth: usize) -> Result<Scanned<'_>, ScanError> {
    let record = record.strip_prefix(BOM).unwrap_or(record);
    let first = record.iter().position(|&byte| !is_space(byte)).unwrap_or(0);
    let last = record.iter().rposition(|&byte| !is_space(byte)).map_or(0, |at| at + 1);
    let record = &record[first..last];

    let (scanned, length) = scan_prefix(record, max_depth)?;
    if length < record.len() {
        return Err(ScanError {
            kind: ScanErrorKind::Expected("nothing after the object"),
            at: length,
        });
    }
    if record.is_ascii() {
        return Ok(scanned);
    }
    check_utf8(record)?;
    let Some(escaped) = escape_line_separators(&scanned.json) else {
        return Ok(scanned);
    };
    let members = scan_prefix(&escaped, max_depth)?.0.members;
    Ok(Scanned { json: Cow::Owned(escaped), members })
}

/// Any JSON value without its white space, or `None` if the text is not JSON.
pub fn compact(text: &str, max_depth: usize) -> Option<Vec<u8>> {
    let object = format!("{{\"\":{text}}}");
    let Scanned { json, members } = scan(object.as_bytes(), max_depth).ok()?;
    let [member] = *members else { return None };
    Some(member.value(&json).to_vec())
}

/// Validates the object that `input` starts with, and returns its length.
pub fn object_length(input: &[u8], max_depth: usize) -> Result<usize, ScanError> {
    let (_, length) = scan_prefix(input, max_depth)?;
    check_utf8(&input[..length])?;
    Ok(length)
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

fn check_utf8(text: &[u8]) -> Result<(), ScanError> {
    match simdutf8::compat::from_utf8(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(ScanError { kind: ScanErrorKind::NotUtf8, at: error.valid_up_to() }),
    }
}

/// Escapes U+2028, U+2029 and U+0085, or returns `None` if there are none. Python's `splitlines`
/// breaks on these three, and its clients then lose the event.
pub fn escape_line_separators(json: &[u8]) -> Option<Vec<u8>> {
    static SEPARATORS: LazyLock<[(Finder<'static>, &str); 3]> = LazyLock::new(|| {
        [("\u{2028}", "\\u2028"), ("\u{2029}", "\\u2029"), ("\u{85}", "\\u0085")]
            .map(|(raw, escape)| (Finder::new(raw), escape))
    });
    let mut found = Vec::new();
    for (finder, escape) in SEPARATORS.iter() {
        found.extend(finder.find_iter(json).map(|at| (at, finder.needle().len(), *escape)));
    }
    if found.is_empty() {
        return None;
    }
    found.sort_unstable();
    let mut out = Vec::with_capacity(json.len() + 4 * found.len());
    let mut copied = 0;
    for (at, length, escape) in found {
        out.extend_from_slice(&json[copied..at]);
        out.extend_from_slice(escape.as_bytes());
        copied = at + length;
    }
    out.extend_from_slice(&json[copied..]);
    Some(out)
}

fn scan_prefix(input: &[u8], max_depth: usize) -> Result<(Scanned<'_>, usize), ScanError> {
    let mut scanner = Scanner { input, at: 0, compact: Vec::new(), copied: 0 };
    let members = dispatch!(Level::new(), simd => scanner.value(simd, max_depth))?;
    if input.first() != Some(&b'{') {
        return Err(ScanError { kind: ScanErrorKind::NotAnObject, at: 0 });
    }
    let Scanner { at, mut compact, copied, .. } = scanner;
    let json = if copied == 0 {
        Cow::Borrowed(&input[..at])
    } else {
        compact.extend_from_slice(&input[copied..at]);
        Cow::Owned(compact)
    };
    Ok((Scanned { json, members }, at))
}

struct Scanner<'a> {
    input: &'a [u8],
    at: usize,
    /// `input[..copied]` without its white space; stays empty for compact input.
    compact: Vec<u8>,
    copied: usize,
}

impl Scanner<'_> {
    /// Scans one value. It loops instead of recursing, so depth costs no stack.
    #[inline(always)]
    fn value<S: Simd>(&mut self, simd: S, max_depth: usize) -> Result<Vec<Member>, ScanError> {
        let mut members: Vec<Member> = Vec::with_capacity(24);
        // The innermost open bracket's closer, and those around it. A flat record allocates none.
        let mut innermost = None;
        let mut outer: Vec<u8> = Vec::new();
        loop {
            if innermost == Some(b'}') {
                let start = self.name(simd)?;
                if outer.is_empty() {
                    members.push(Member { start, value: self.compact_at(), end: 0 });
                }
            }
            match self.peek() {
                b'"' => self.string(simd)?,
                opener @ (b'{' | b'[') => {
                    if outer.len() + usize::from(innermost.is_some()) == max_depth {
                        return Err(ScanError {
                            kind: ScanErrorKind::TooDeep(max_depth),
                            at: self.at,
                        });
                    }
                    let closer = if opener == b'{' { b'}' } else { b']' };
                    self.at += 1;
                    if self.peek() != closer {
                        outer.extend(innermost.replace(closer));
                        continue;
                    }
                    self.at += 1;
                }
                b't' => self.literal("true")?,
                b'f' => self.literal("false")?,
                b'n' => self.literal("null")?,
                _ => self.number()?,
            }
            loop {
                let Some(closer) = innermost else { return Ok(members) };
                if outer.is_empty()
                    && let Some(member) = members.last_mut()
                {
                    member.end = self.compact_at();
                }
                match self.peek() {
                    b',' => break self.at += 1,
                    byte if byte == closer => self.at += 1,
                    _ if closer == b'}' => return Err(self.expected("',' or '}'")),
                    _ => return Err(self.expected("',' or ']'")),
                }
                innermost = outer.pop();
            }
        }
    }

    /// Scans `"name":` and returns where it starts in the compact form.
    #[inline(always)]
    fn name<S: Simd>(&mut self, simd: S) -> Result<u32, ScanError> {
        if self.peek() != b'"' {
            return Err(self.expected("a member name in double quotes"));
        }
        let start = self.compact_at();
        self.string(simd)?;
        if self.peek() != b':' {
            return Err(self.expected("':'"));
        }
        self.at += 1;
        Ok(start)
    }

    #[inline(always)]
    fn string<S: Simd>(&mut self, simd: S) -> Result<(), ScanError> {
        match string_end(simd, self.input, self.at + 1) {
            Ok(end) => self.at = end,
            Err(at) if at >= self.input.len() => {
                return Err(ScanError { kind: ScanErrorKind::Truncated, at });
            }
            Err(at) => return Err(ScanError { kind: ScanErrorKind::BadString, at }),
        }
        Ok(())
    }

    #[inline(always)]
    fn literal(&mut self, word: &'static str) -> Result<(), ScanError> {
        for letter in word.bytes() {
            if self.byte() != letter {
                return Err(self.expected("a value"));
            }
            self.at += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), ScanError> {
        self.at += usize::from(self.byte() == b'-');
        if self.byte() == b'0' {
            self.at += 1;
        } else {
            self.digits("a value")?;
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits("a digit")?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits("a digit")?;
        }
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self, wanted: &'static str) -> Result<(), ScanError> {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        if self.at == start { Err(self.expected(wanted)) } else { Ok(()) }
    }

    /// The current byte, or NUL at the end of the input. No grammar rule accepts NUL.
    #[inline(always)]
    fn byte(&self) -> u8 {
        self.input.get(self.at).copied().unwrap_or(0)
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        if self.byte() <= b' ' {
            self.drop_space();
        }
        self.byte()
    }

    fn drop_space(&mut self) {
        if is_space(self.byte()) {
            self.compact.extend_from_slice(&self.input[self.copied..self.at]);
            while is_space(self.byte()) {
                self.at += 1;
            }
            self.copied = self.at;
        }
    }

    /// The current position in the compact form. It fits 32 bits, because both logs keep a record
    /// under 2 GiB.
    #[inline(always)]
    fn compact_at(&self) -> u32 {
        (self.compact.len() + self.at - self.copied) as u32
    }

    #[cold]
    fn expected(&self, wanted: &'static str) -> ScanError {
        let kind = if self.at >= self.input.len() {
            ScanErrorKind::Truncated
        } else {
            ScanErrorKind::Expected(wanted)
        };
        ScanError { kind, at: self.at }
    }
}
