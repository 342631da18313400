//! Maps errors to HTTP responses.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::error_code::ErrorCode;
use super::json::Json;
use crate::event::{ScanErrorKind, SplitError, request_json};
use crate::export::ExportError;
use crate::feed::StartError;
use crate::log::LogError;
use crate::metadata::MetadataError;
use crate::streams::{EventProblem, PathProblem, PublishError};

/// Messages quote what the client sent, which may be a megabyte.
const MAX_MESSAGE_CHARS: usize = 1200;

#[derive(Debug)]
pub struct ApiError {
    code: ErrorCode,
    pub message: String,
    /// Extra fields for the response body.
    details: Vec<(&'static str, Value)>,
}

impl ApiError {
    /// An error with the general code of its status.
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self::with_code(ErrorCode::general(status), message)
    }

    pub fn with_code(code: ErrorCode, message: impl ToString) -> Self {
        let mut message = request_json::without_markers(message.to_string());
        // Cut out the middle, because the end of a message says how to fix the request.
        let starts: Vec<usize> = message.char_indices().map(|(at, _)| at).collect();
        if starts.len() > MAX_MESSAGE_CHARS {
            message.replace_range(
                starts[MAX_MESSAGE_CHARS / 2]..starts[starts.len() - MAX_MESSAGE_CHARS / 2],
                "...",
            );
        }
        Self { code, message, details: Vec::new() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// Also used for a stream that the caller may not access, to hide that it exists.
    pub fn no_stream(name: &str) -> Self {
        Self::with_code(
            ErrorCode::StreamNotFound,
            format!("there is no stream \"{name}\"; GET /api/streams lists those that there are"),
        )
    }

    pub fn no_sql() -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, "this weir was built without the sql feature")
    }

    pub fn malformed_json(error: serde_json::Error) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("the body is malformed JSON: {error}"))
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn with(mut self, name: &'static str, value: Value) -> Self {
        self.details.push((name, value));
        self
    }

    pub fn status(&self) -> StatusCode {
        self.code.status()
    }

    /// Whether the same request is likely to succeed if retried soon.
    pub fn is_retryable(&self) -> bool {
        matches!(self.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
    }

    /// The whole response, for a connection that hyper does not serve.
    pub fn into_http1_response(self) -> String {
        let status = self.status();
        let date = httpdate::fmt_http_date(std::time::SystemTime::now());
        let body = format!("{}\n", self.into_json());
        let length = body.len();
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\nconnection: close\r\ndate: {date}\r\n\r\n{body}"
        )
    }

    /// The response's body.
    pub fn into_json(self) -> Value {
        let status = self.status().as_u16();
        let mut body = json!({"status": status, "message": self.message, "code": self.code.name()});
        for (name, value) in self.details {
            body[name] = value;
        }
        body
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_retryable = self.is_retryable();
        let status = self.status();
        let code = self.code;
        let mut response = (status, Json(self.into_json())).into_response();
        if is_retryable {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
        }
        if code == ErrorCode::ConnectionLimit {
            // An idle connection would keep one of the few sockets that are left.
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if status == StatusCode::UNAUTHORIZED {
            // Basic would make browsers prompt for a password, and resend it automatically.
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Bearer realm=\"weir\""),
            );
        }
        response
    }
}

impl From<MetadataError> for ApiError {
    fn from(error: MetadataError) -> Self {
        match error {
            MetadataError::Log(error) => error.into(),
            MetadataError::NoEvent(_) => Self::not_found(error),
            MetadataError::Invalid(_) => Self::invalid(error),
        }
    }
}

impl From<ExportError> for ApiError {
    fn from(error: ExportError) -> Self {
        match error {
            ExportError::Log(error) => error.into(),
            ExportError::NotFound(_) => Self::not_found(error),
        }
    }
}

impl From<LogError> for ApiError {
    fn from(error: LogError) -> Self {
        let code = match error {
            // This is no 404: the stream is configured, so its topic is expected to appear.
            LogError::Missing(_) => ErrorCode::TopicMissing,
            LogError::Unavailable(_)
            | LogError::Denied(_)
            | LogError::OutOfRange { .. }
            | LogError::Changed(_)
            | LogError::Truncated { .. } => ErrorCode::Unavailable,
            LogError::Refused(_) => ErrorCode::InvalidRequest,
            LogError::TooLarge(_) => ErrorCode::ValueTooLarge,
            LogError::Unreadable(_) => ErrorCode::Unreadable,
        };
        Self::with_code(code, error)
    }
}

impl From<StartError> for ApiError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Log(error) => error.into(),
            StartError::FiltersFull(_) => Self::unavailable(error),
            StartError::Gaps(ref gaps) => {
                Self::new(StatusCode::CONFLICT, &error).with("gaps", json!(gaps))
            }
        }
    }
}

impl From<PathProblem> for ApiError {
    fn from(error: PathProblem) -> Self {
        match error {
            PathProblem::Unknown { .. } => Self::with_code(ErrorCode::UnknownField, error),
            PathProblem::ComparesObject { .. } => Self::invalid(error),
        }
    }
}

impl From<PublishError> for ApiError {
    fn from(error: PublishError) -> Self {
        let (code, line) = match &error {
            PublishError::Log(error) => return error.clone().into(),
            PublishError::TooMany => return Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            PublishError::Syntax(SplitError {
                kind: ScanErrorKind::NotAnObject | ScanErrorKind::TooDeep(_),
                line,
                ..
            }) => (ErrorCode::InvalidRequest, *line),
            PublishError::Syntax(SplitError { line, .. }) => (ErrorCode::MalformedRequest, *line),
            PublishError::Event { line, problem: EventProblem::TooLarge(..) } => {
                (ErrorCode::ValueTooLarge, *line)
            }
            PublishError::Event { line, .. } => (ErrorCode::InvalidRequest, *line),
        };
        Self::with_code(code, error).with("line", line.into())
    }
}
