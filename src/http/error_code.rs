//! The `code` of an API error. Programs branch on it, so a code never changes its name or status.

use axum::http::StatusCode;

macro_rules! error_codes {
    ($($variant:ident: $name:literal, $status:ident;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum ErrorCode {
            $($variant),+
        }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }

            pub fn status(self) -> StatusCode {
                match self {
                    $(Self::$variant => StatusCode::$status),+
                }
            }
        }
    };
}

// The first code of each status is its general one.
error_codes! {
    MalformedRequest: "malformed_request", BAD_REQUEST;
    Unauthenticated: "unauthenticated", UNAUTHORIZED;
    Forbidden: "forbidden", FORBIDDEN;
    NotFound: "not_found", NOT_FOUND;
    StreamNotFound: "stream_not_found", NOT_FOUND;
    MethodNotAllowed: "method_not_allowed", METHOD_NOT_ALLOWED;
    BodyTimeout: "body_timeout", REQUEST_TIMEOUT;
    Gap: "gap", CONFLICT;
    BodyTooLarge: "body_too_large", PAYLOAD_TOO_LARGE;
    ValueTooLarge: "value_too_large", PAYLOAD_TOO_LARGE;
    UriTooLong: "uri_too_long", URI_TOO_LONG;
    UnsupportedEncoding: "unsupported_encoding", UNSUPPORTED_MEDIA_TYPE;
    BadRange: "bad_range", RANGE_NOT_SATISFIABLE;
    InvalidRequest: "invalid_request", UNPROCESSABLE_ENTITY;
    UnknownField: "unknown_field", UNPROCESSABLE_ENTITY;
    InvalidQuery: "invalid_query", UNPROCESSABLE_ENTITY;
    TooManyRequests: "too_many_requests", TOO_MANY_REQUESTS;
    HeadersTooLarge: "headers_too_large", REQUEST_HEADER_FIELDS_TOO_LARGE;
    Internal: "internal", INTERNAL_SERVER_ERROR;
    NotImplemented: "not_implemented", NOT_IMPLEMENTED;
    Unavailable: "unavailable", SERVICE_UNAVAILABLE;
    TopicMissing: "topic_missing", SERVICE_UNAVAILABLE;
    Unreadable: "unreadable", SERVICE_UNAVAILABLE;
    ConnectionLimit: "connection_limit", SERVICE_UNAVAILABLE;
    QueryTimeout: "query_timeout", GATEWAY_TIMEOUT;
}

impl ErrorCode {
    pub fn general(status: StatusCode) -> Self {
        Self::ALL.iter().copied().find(|code| code.status() == status).unwrap_or(Self::Internal)
    }
}
