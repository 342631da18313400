//! Reads `Accept` and `Accept-Encoding`.

use axum::http::{HeaderMap, HeaderName, header};

use super::compress::Encoding;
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

pub fn encoding(headers: &HeaderMap) -> Option<Encoding> {
    let listed = |name| quality(headers, header::ACCEPT_ENCODING, name);
    let (zstd, gzip) =
        (listed("zstd").unwrap_or(0.0), listed("gzip").or(listed("*")).unwrap_or(0.0));
    (zstd.max(gzip) > 0.0).then_some(if zstd >= gzip { Encoding::Zstd } else { Encoding::Gzip })
}

pub fn quality(headers: &HeaderMap, header: HeaderName, wanted: &str) -> Option<f32> {
    let mut items = headers
        .get_all(header)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    items.find_map(|item| {
        let mut pieces = item.split(';').map(str::trim);
        pieces.next().filter(|name| name.eq_ignore_ascii_case(wanted))?;
        Some(pieces.find_map(|parameter| parameter.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
    })
}
