//! Sends a file, or one range of it.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedSemaphorePermit;

use super::ApiError;
use super::leases::Lease;
use crate::access::Permit;
use crate::export::Digest;

const READ_BYTES: usize = 64 << 10;

pub struct Download {
    pub file: File,
    pub digest: Digest,
    pub name: String,
    pub modified_ms: i64,
    /// Count the response against the caller's limit and the server's.
    pub permits: (Permit, OwnedSemaphorePermit),
    pub lease: Lease,
}

pub fn respond(download: Download, request: &HeaderMap) -> Result<Response, ApiError> {
    let Download { mut file, digest, name, modified_ms, permits, lease } = download;
    let Digest { md5, bytes: size } = digest;
    let etag = format!("\"{md5}\"");
    let modified = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(modified_ms as u64));
    // Wikimedia's clients keep the tag without its quotes.
    let is_same_file = request
        .get(header::IF_RANGE)
        .is_none_or(|known| [&etag, &md5, &modified].into_iter().any(|own| known == own.as_str()));
    let range =
        request.get(header::RANGE).and_then(|range| parse_range(range.to_str().ok()?, size));
    let mut headers = Vec::new();
    let (status, range) = match range {
        Some(range) if is_same_file && range.is_empty() => {
            let problem = format!("Range: it has none of the file's {size} bytes");
            let error = ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, problem);
            return Ok(
                ([(header::CONTENT_RANGE, format!("bytes */{size}"))], error).into_response()
            );
        }
        Some(range) if is_same_file => {
            headers.push((
                header::CONTENT_RANGE,
                format!("bytes {}-{}/{size}", range.start, range.end - 1),
            ));
            (StatusCode::PARTIAL_CONTENT, range)
        }
        _ => (StatusCode::OK, 0..size),
    };
    let length = range.end - range.start;
    headers.extend([
        (header::CONTENT_TYPE, "application/gzip".to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        // The same URL has the next snapshot later.
        (header::CACHE_CONTROL, "no-cache".to_owned()),
        (header::ETAG, etag),
        (header::LAST_MODIFIED, modified),
    ]);

    file.seek(SeekFrom::Start(range.start)).map_err(ApiError::unavailable)?;
    let reader = tokio::fs::File::from_std(file).take(length);
    let state = (reader, lease, permits);
    let pieces = futures_util::stream::try_unfold(state, async |(mut reader, lease, permits)| {
        if lease.ended.is_cancelled() {
            return Err(io::Error::from(io::ErrorKind::PermissionDenied));
        }
        let mut piece = BytesMut::with_capacity(READ_BYTES);
        if reader.read_buf(&mut piece).await? == 0 {
            return Ok(None);
        }
        Ok(Some((piece.freeze(), (reader, lease, permits))))
    });
    Ok((status, AppendHeaders(headers), Body::from_stream(pieces)).into_response())
}

/// The bytes of the file that a `Range` header asks for. `None` if the header is to be ignored, as
/// one with several ranges is.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    let (unit, range) = header.split_once('=')?;
    if !unit.trim().eq_ignore_ascii_case("bytes") {
        return None;
    }
    let number = |text: &str| text.parse::<u64>().ok();
    match range.trim().split_once('-')? {
        ("", suffix) => Some(size.saturating_sub(number(suffix)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) if number(first)? > number(last)? => None,
        // Wikimedia's Go client asks for one byte past the end.
        (first, last) => Some(number(first)?..number(last)?.saturating_add(1).min(size)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_clamped_to_the_file_and_an_odd_one_is_ignored() {
        let ranges = ["bytes=2-4", "bytes=8-10", "bytes=8-", "bytes=-3", "Bytes=-30"];
        assert_eq!(
            ranges.map(|text| parse_range(text, 10)),
            [2..5, 8..10, 8..10, 7..10, 0..10].map(Some)
        );
        for text in ["bytes=10-", "bytes=11-12", "bytes=-0"] {
            assert!(parse_range(text, 10).unwrap().is_empty(), "{text}");
        }
        for text in ["bytes=4-2", "bytes=0-1,3-4", "lines=0-1", "bytes=", "bytes=a-"] {
            assert_eq!(parse_range(text, 10), None, "{text}");
        }
    }
}
