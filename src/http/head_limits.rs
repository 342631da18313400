//! The limits on a request's line and headers. hyper has its own, but answers without a body, so
//! weir counts too and stops just short of them.

use super::{ApiError, ErrorCode};

/// For the request line and the headers together.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
/// hyper's limits on the URL and on the number of headers.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

/// How much of a request's head has arrived.
#[derive(Default)]
pub struct HeadSize {
    pub bytes: usize,
    pub request_line_bytes: usize,
    pub headers: usize,
}

#[derive(Clone, Copy)]
pub enum Excess {
    RequestLine,
    Bytes,
    Headers,
}

impl HeadSize {
    pub fn excess(&self) -> Option<Excess> {
        if self.request_line_bytes > MAX_LINE_BYTES {
            Some(Excess::RequestLine)
        } else if self.bytes >= MAX_HEAD_BYTES {
            Some(Excess::Bytes)
        } else if self.headers > MAX_HEADERS {
            Some(Excess::Headers)
        } else {
            None
        }
    }
}

impl Excess {
    pub fn error(self) -> ApiError {
        match self {
            Self::RequestLine => ApiError::with_code(
                ErrorCode::UriTooLong,
                format!(
                    "the URL is over the limit of {} KiB; send the options as a JSON body",
                    MAX_LINE_BYTES >> 10
                ),
            ),
            Self::Bytes => ApiError::with_code(
                ErrorCode::HeadersTooLarge,
                format!(
                    "the request's line and headers are over the limit of {} KiB",
                    MAX_HEAD_BYTES >> 10
                ),
            ),
            Self::Headers => ApiError::with_code(
                ErrorCode::HeadersTooLarge,
                format!("the request has more than {MAX_HEADERS} headers, which is the limit"),
            ),
        }
    }
}
