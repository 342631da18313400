//! Splits NDJSON, JSON arrays and concatenated or pretty-printed objects into events.

mod advice;

use std::fmt;
use std::ops::Range;

use super::scan::{BOM, ScanError, ScanErrorKind, is_space, object_length};

#[derive(Debug)]
pub struct SplitError {
    pub kind: ScanErrorKind,
    pub line: u64,
    pub event_line: u64,
    /// Says more than `kind`, for a mistake that is a common one.
    advice: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Outside,
    ArrayStart,
    AfterElement,
    AfterComma,
}

/// Splits input that arrives in pieces. The caller keeps the bytes that are not yet consumed.
#[derive(Debug)]
pub struct Splitter {
    state: State,
    line: u64,
    max_depth: usize,
}

impl Splitter {
    pub fn new(max_depth: usize) -> Self {
        Self { state: State::Outside, line: 1, max_depth }
    }

    /// The line that the splitter has reached.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Returns the byte range and the first line of the next event in `input[*at..]`, and moves
    /// `at` past it. `None` means the end of the input if `is_last`, and otherwise that more is
    /// needed.
    pub fn next(
        &mut self,
        input: &[u8],
        at: &mut usize,
        is_last: bool,
    ) -> Result<Option<(Range<usize>, u64)>, SplitError> {
        loop {
            let rest = &input[*at..];
            let Some(&byte) = rest.first() else {
                let is_open = is_last && self.state != State::Outside;
                return if is_open {
                    Err(self.error(ScanErrorKind::Truncated, rest))
                } else {
                    Ok(None)
                };
            };
            match (self.state, byte) {
                _ if is_space(byte) => self.line += u64::from(byte == b'\n'),
                // Files joined with `cat` can have a byte order mark in the middle.
                (State::Outside, _) if rest.starts_with(BOM) => *at += BOM.len() - 1,
                (State::Outside, _) if !is_last && BOM.starts_with(rest) => return Ok(None),
                (State::Outside, b'[') => self.state = State::ArrayStart,
                (State::ArrayStart | State::AfterElement, b']') => self.state = State::Outside,
                (State::AfterElement, b',') => self.state = State::AfterComma,
                (State::AfterElement, _) => {
                    return Err(self.error(ScanErrorKind::Expected("',' or ']'"), &[]));
                }
                _ => return self.event(rest, at, is_last),
            }
            *at += 1;
        }
    }

    fn event(
        &mut self,
        rest: &[u8],
        at: &mut usize,
        is_last: bool,
    ) -> Result<Option<(Range<usize>, u64)>, SplitError> {
        let length = match object_length(rest, self.max_depth) {
            Ok(length) => length,
            Err(error) if error.kind == ScanErrorKind::Truncated && !is_last => return Ok(None),
            Err(error) if error.kind == ScanErrorKind::Truncated => {
                return Err(self.error(error.kind, &[]));
            }
            Err(error) => {
                let advice = self.advice(rest, error);
                return Err(SplitError { advice, ..self.error(error.kind, &rest[..error.at]) });
            }
        };
        let found = (*at..*at + length, self.line);
        self.line += count_lines(&rest[..length]);
        *at += length;
        if self.state != State::Outside {
            self.state = State::AfterElement;
        }
        Ok(Some(found))
    }

    fn error(&self, kind: ScanErrorKind, consumed: &[u8]) -> SplitError {
        let line = self.line + count_lines(consumed);
        SplitError { kind, line, event_line: self.line, advice: None }
    }

    fn advice(&self, rest: &[u8], error: ScanError) -> Option<&'static str> {
        if self.state == State::Outside
            && let Some(advice) = advice::for_other_format(rest)
        {
            return Some(advice);
        }
        advice::for_other_language(rest, error)
    }
}

impl fmt::Display for SplitError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.advice {
            Some(advice) => write!(formatter, "line {}: {advice}", self.line)?,
            None => write!(formatter, "line {}: {}", self.line, self.kind)?,
        }
        if self.line != self.event_line {
            write!(formatter, ", in the event that starts on line {}", self.event_line)?;
        }
        Ok(())
    }
}

impl std::error::Error for SplitError {}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the input a byte at a time, so that every boundary is tried.
    fn split(input: &str) -> Result<Vec<(&str, u64)>, String> {
        let (mut splitter, mut at, mut events) = (Splitter::new(8), 0, Vec::new());
        for end in 0..=input.len() {
            let known = &input.as_bytes()[..end];
            while let Some((span, line)) =
                splitter.next(known, &mut at, end == input.len()).map_err(|e| e.to_string())?
            {
                events.push((&input[span], line));
            }
        }
        Ok(events)
    }

    #[test]
    fn every_layout_gives_the_events_byte_for_byte() {
        let (a, b) = (r#"{"a": 1.50}"#, "{\"b\":\n\"é}\"}");
        assert_eq!(split(&format!("\u{feff}{a}\r\n\r\n{b}\r\n")).unwrap(), [(a, 1), (b, 3)]);
        assert_eq!(split(&format!("[\n{b},\n{a}]\n[]")).unwrap(), [(b, 2), (a, 4)]);
        assert_eq!(split(&format!("{a}\u{feff}{a}{a}")).unwrap(), [(a, 1); 3]);
    }

    #[test]
    fn errors_name_their_line() {
        assert_eq!(split("{}\n\"text\"").unwrap_err(), "line 2: an event must be a JSON object");
        assert_eq!(split("[{},\n{}").unwrap_err(), "line 2: the JSON ends before it is complete");
        assert_eq!(
            split("{}\n{\"a\":1\n{}").unwrap_err(),
            "line 3: malformed JSON: expected ',' or '}', in the event that starts on line 2"
        );
    }
}
