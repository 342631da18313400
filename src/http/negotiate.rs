//! Reads `Accept` and `Accept-Encoding`.

use axum::http::{HeaderMap, HeaderName, header};

use super::compress::AcceptedEncodings;
use crate::feed::Format;

pub const NDJSON_TYPES: [&str; 3] =
    ["application/x-ndjson", "application/ndjson", "application/jsonl"];

pub fn format(headers: &HeaderMap) -> Format {
    let quality = |name| quality(headers, header::ACCEPT, name).unwrap_or(0.0);
    let ndjson = NDJSON_TYPES.map(quality).into_iter().fold(0.0, f32::max);
    if ndjson > 0.0 && ndjson >= quality("text/event-stream") {
        Format::Ndjson
    } else {
        Format::Sse
    }
}

pub fn encodings(headers: &HeaderMap) -> AcceptedEncodings {
    let listed = |name| quality(headers, header::ACCEPT_ENCODING, name);
    AcceptedEncodings {
        zstd: listed("zstd").unwrap_or(0.0),
        gzip: listed("gzip").or(listed("*")).unwrap_or(0.0),
    }
}

/// The `q` value that the header gives to `wanted`, or `None` if it is not listed.
pub fn quality(headers: &HeaderMap, header: HeaderName, wanted: &str) -> Option<f32> {
    let mut items = headers
        .get_all(header)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    items.find_map(|item| {
        let mut pieces = item.split(';').map(str::trim);
        if !pieces.next()?.eq_ignore_ascii_case(wanted) {
            return None;
        }
        Some(pieces.find_map(|parameter| parameter.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
    })
}
