//! Parses the times in requests and events, and formats timestamps.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

pub const DAY_MS: i64 = 86_400_000;
pub const NANOS_PER_DAY: i128 = DAY_MS as i128 * 1_000_000;
const MAX_TIME_BYTES: usize = 80;
const MAX_AHEAD_MS: i64 = 5 * 60 * 1000;
/// The latest time that jiff can hold, late in the year 9999.
const LAST_MS: i64 = 253_402_207_200_000;

#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error(
        "\"{0}\" is not a time; write RFC 3339 (2026-01-02T03:04:05Z), a date, \
         today, yesterday, a span such as -15m, -2h or -1d, or an epoch number"
    )]
    Unreadable(String),
    #[error(
        "\"{0}\" is more than five minutes ahead of the server's clock; a time without a zone is UTC"
    )]
    Ahead(String),
}

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Clamps a timestamp to the range that every route and other engines can represent.
pub fn clamp_ms(timestamp_ms: i64) -> i64 {
    timestamp_ms.clamp(0, LAST_MS)
}

/// Whether the text is the time that Go's clients send when none was set.
pub fn is_unset(text: &str) -> bool {
    const YEAR_ONE_NANOS: i128 = -62_135_596_800 * 1_000_000_000;
    calendar(text.trim()) == Some(YEAR_ONE_NANOS)
}

/// Reads any of the accepted forms as epoch nanoseconds.
pub fn parse_nanos(text: &str, now_ms: i64) -> Result<i128, TimeError> {
    let trimmed = text.trim();
    let excerpt = || text.chars().take(80).collect();
    let nanos = epoch(trimmed)
        .or_else(|| relative(trimmed, now_ms))
        .or_else(|| calendar(trimmed))
        .ok_or_else(|| TimeError::Unreadable(excerpt()))?;
    if nanos / 1_000_000 > i128::from(now_ms + MAX_AHEAD_MS) {
        return Err(TimeError::Ahead(excerpt()));
    }
    Ok(nanos)
}

/// The first millisecond that is not before the time, and not before 1970.
pub fn parse_bound(text: &str, now_ms: i64) -> Result<i64, TimeError> {
    Ok(((parse_nanos(text, now_ms)?.max(0) + 999_999) / 1_000_000) as i64)
}

/// Parses an epoch number. Its magnitude selects seconds, milliseconds, microseconds or
/// nanoseconds.
pub fn epoch(text: &str) -> Option<i128> {
    if !text.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let magnitude: f64 = text.parse().ok()?;
    let unit: i128 = match magnitude {
        ..1e11 => 1_000_000_000,
        ..1e14 => 1_000_000,
        ..1e17 => 1_000,
        _ => 1,
    };
    // Parse the digits exactly, because a float would put 1700000000.123 just past its millisecond.
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let billionths = format!("{fraction:0<9}");
    match (
        whole.parse::<u64>(),
        billionths.parse::<u128>(),
        billionths.get(..9).map(str::parse::<i128>),
    ) {
        (Ok(whole), Ok(_), Some(Ok(billionths))) => {
            Some(i128::from(whole) * unit + billionths * unit / 1_000_000_000)
        }
        _ => Some((magnitude * unit as f64) as i128),
    }
}

fn relative(text: &str, now_ms: i64) -> Option<i128> {
    let now = i128::from(now_ms) * 1_000_000;
    if text.eq_ignore_ascii_case("now") {
        return Some(now);
    }
    if let Some(days) = ["today", "yesterday"].iter().position(|day| day.eq_ignore_ascii_case(text))
    {
        return Some(i128::from((now_ms / DAY_MS - days as i64) * DAY_MS) * 1_000_000);
    }
    Some(now - i128::try_from(span_ago(text)?.as_nanos()).ok()?)
}

fn span_ago(text: &str) -> Option<std::time::Duration> {
    // A capital M would be read as months.
    humantime::parse_duration(&text.strip_prefix('-')?.to_ascii_lowercase()).ok()
}

/// Whether the text is a span such as `-15m`.
pub fn is_span_ago(text: &[u8]) -> bool {
    text.last().is_some_and(u8::is_ascii_alphabetic)
        && std::str::from_utf8(text).ok().and_then(span_ago).is_some()
}

fn calendar(text: &str) -> Option<i128> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    // A query string turns the plus of "+02:00" into a space, and people also type a space before
    // the offset.
    let text = match text.rsplit_once(' ') {
        Some((time, zone)) if time.contains(':') && zone.starts_with(['+', '-']) => {
            format!("{time}{zone}")
        }
        Some((time, zone)) if time.contains(':') => format!("{}+{zone}", time.trim_end()),
        _ => text.to_owned(),
    };
    let instant = match text.parse::<Timestamp>() {
        Ok(instant) => instant,
        // Without its offset, a named zone would be taken for UTC.
        Err(_) if text.contains('[') => return None,
        Err(_) => Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok()?,
    };
    Some(instant.as_nanosecond())
}

/// Parses strict RFC 3339 as epoch nanoseconds.
pub fn rfc3339_nanos(text: &str) -> Option<i128> {
    let has_rfc3339_shape = matches!(
        text.as_bytes(),
        [
            _,
            _,
            _,
            _,
            b'-',
            _,
            _,
            b'-',
            _,
            _,
            _,
            _,
            _,
            b':',
            _,
            _,
            b':',
            _,
            _,
            ..,
            b'Z' | b'z' | b'0'..=b'9'
        ]
    );
    if !has_rfc3339_shape {
        return None;
    }
    Some(text.parse::<Timestamp>().ok()?.as_nanosecond())
}

/// Like [`rfc3339_nanos`] for bytes. Rejects most other text before it checks for UTF-8.
pub fn rfc3339_nanos_from_bytes(text: &[u8]) -> Option<i128> {
    if text.get(4) != Some(&b'-') {
        return None;
    }
    rfc3339_nanos(std::str::from_utf8(text).ok()?)
}

/// Parses the times that events hold as epoch nanoseconds: RFC 3339 of any year, a date, or a date
/// and a time with or without a zone. Without one, it is UTC.
pub fn iso_nanos(text: &[u8]) -> Option<i128> {
    let has_shape = match text {
        [_, _, _, _, b'-', _, _, b'-', _, _] => true,
        // Libraries disagree on what a leap second means, so it is no time.
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, rest @ ..] => {
            !rest.starts_with(b":6")
        }
        _ => false,
    };
    if !has_shape || text.len() > MAX_TIME_BYTES {
        return None;
    }
    let text = std::str::from_utf8(text).ok()?;
    let mut text = Cow::Borrowed(text.strip_suffix(" UTC").unwrap_or(text));
    // Go, Ruby and Git put a space before the offset.
    if let Some(space) = text.rfind(' ')
        && text[space + 1..].starts_with(['+', '-'])
    {
        text.to_mut().remove(space);
    }
    let pieces = Pieces::parse(&*text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None if pieces.time_zone_annotation().is_some() => return None,
        None => Offset::UTC,
    };
    // jiff's own instants end a day short of 9999-12-31, the usual date for "never".
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let since_epoch = civil.duration_since(jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0));
    Some(since_epoch.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000)
}

/// As [`iso_nanos`], and also for the start of a time, such as `2026-01` or `2026-01-02T03`.
pub fn iso_start_nanos(text: &str) -> Option<i128> {
    const EARLIEST: &str = "0000-01-01T00:00:00";
    let text = text.trim();
    let rest = if text.len() >= 4 { EARLIEST.get(text.len()..) } else { None };
    iso_nanos(text.as_bytes()).or_else(|| iso_nanos(format!("{text}{}", rest?).as_bytes()))
}

/// Formats a timestamp like `2026-01-02T03:04:05.678Z`.
pub fn format_millis(timestamp_ms: i64) -> String {
    String::from_utf8_lossy(&quoted_millis(timestamp_ms)[1..25]).into_owned()
}

/// A JSON string such as `"2026-01-02T03:04:05.678Z"`. Timestamps out of range are clamped.
pub fn quoted_millis(timestamp_ms: i64) -> [u8; 26] {
    let instant = Timestamp::from_millisecond(clamp_ms(timestamp_ms)).unwrap_or_default();
    let time = Offset::UTC.to_datetime(instant);
    let mut text = *b"\"0000-00-00T00:00:00.000Z\"";
    let mut put_pair = |at: usize, number: i16| {
        let number = number as u8;
        text[at..at + 2].copy_from_slice(&[b'0' + number / 10, b'0' + number % 10]);
    };
    put_pair(1, time.year() / 100);
    put_pair(3, time.year() % 100);
    put_pair(6, time.month().into());
    put_pair(9, time.day().into());
    put_pair(12, time.hour().into());
    put_pair(15, time.minute().into());
    put_pair(18, time.second().into());
    put_pair(21, time.millisecond() / 10);
    text[23] = b'0' + (time.millisecond() % 10) as u8;
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_767_323_045_000; // 2026-01-02T03:04:05Z

    #[test]
    fn every_spelling_of_a_time_gives_the_same_millisecond() {
        for text in [
            "2026-01-02T03:04:05Z",
            "2026-01-02t03:04:05z",
            "2026-01-02 03:04:05",
            " 2026-01-02 03:04:05 UTC ",
            "2026-01-02T05:04:05+02:00",
            "2026-01-02T05:04:05 02:00",
            "2026-01-02 05:04:05 +0200",
            "2026-01-01 22:04:05 -05:00",
            "2026-01-02T03:04:04.9991Z",
            "1767323045",
            "1767323045.0",
            "1767323045000",
            "1767323045000000",
            "1767323045000000000",
            "1.767323045e9",
            "now",
        ] {
            assert_eq!(parse_bound(text, NOW).unwrap(), NOW, "{text}");
        }
        assert_eq!(parse_bound("1767323044.123", NOW).unwrap(), NOW - 877);
        assert_eq!(parse_bound("2026-01-02", NOW).unwrap(), 1_767_312_000_000);
        assert_eq!(parse_bound("Today", NOW).unwrap(), 1_767_312_000_000);
        assert_eq!(parse_bound("yesterday", NOW).unwrap(), 1_767_225_600_000);
        assert_eq!(parse_bound("-15m", NOW).unwrap(), NOW - 900_000);
        assert_eq!(parse_bound("-1D", NOW).unwrap(), NOW - 86_400_000);
        assert_eq!(parse_bound("0001-01-01T00:00:00Z", NOW).unwrap(), 0);
    }

    #[test]
    fn other_text_and_the_future_are_refused() {
        for text in [
            "",
            "last week",
            "-15",
            "15m",
            "01/02/2026",
            "2026-13-01",
            "2026-01-02T03:04[Asia/Tokyo]",
        ] {
            assert!(matches!(parse_bound(text, NOW), Err(TimeError::Unreadable(_))), "{text}");
        }
        for text in ["2026-01-02T03:09:06Z", "1e300"] {
            assert!(matches!(parse_bound(text, NOW), Err(TimeError::Ahead(_))), "{text}");
        }
    }

    #[test]
    fn events_may_spell_a_time_in_many_ways() {
        let now = Some(i128::from(NOW) * 1_000_000);
        for text in [
            "2026-01-02T03:04:05Z",
            "2026-01-02 03:04:05",
            "2026-01-02 03:04:05,000",
            "2026-01-02 03:04:05 +0000 UTC",
            "2026-01-02T04:04:05+01:00[Europe/Paris]",
        ] {
            assert_eq!(iso_nanos(text.as_bytes()), now, "{text}");
        }
        assert_eq!(iso_nanos(b"9999-12-31T23:59:59Z"), Some(253_402_300_799_000_000_000));
        for text in ["2026-01", "2026-01-02 03", "2026-02-30", "2016-12-31T23:59:60Z"] {
            assert_eq!(iso_nanos(text.as_bytes()), None, "{text}");
        }
        assert_eq!(iso_start_nanos("2026-01"), iso_nanos(b"2026-01-01"));
    }

    #[test]
    fn stamps_are_written_with_milliseconds() {
        assert_eq!(&quoted_millis(NOW + 70), b"\"2026-01-02T03:04:05.070Z\"");
        assert_eq!(&quoted_millis(-1), b"\"1970-01-01T00:00:00.000Z\"");
        assert_eq!(&quoted_millis(i64::MAX), b"\"9999-12-30T22:00:00.000Z\"");
    }
}
