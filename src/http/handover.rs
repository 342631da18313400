//! Carries a streaming body from its handler to the server, which then takes the connection from
//! hyper and writes the response itself.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

/// A response extension must be `Clone` and `Sync`.
type Extension<T> = Arc<Mutex<Option<Box<T>>>>;

/// A 200 response whose body comes from `source`.
pub fn response<T: Send + 'static>(headers: HeaderMap, source: T) -> Response {
    // Use a body of unknown length, so that the response gets no `Content-Length`.
    let unknown = Body::from_stream(futures_util::stream::empty::<std::io::Result<Vec<u8>>>());
    let mut response = (headers, unknown).into_response();
    response.extensions_mut().insert::<Extension<T>>(Arc::new(Mutex::new(Some(Box::new(source)))));
    response
}

/// Takes the source of the response's body, if that is a `T`.
pub fn take<T: Send + 'static>(response: &mut Response) -> Option<Box<T>> {
    response.extensions_mut().remove::<Extension<T>>()?.lock().take()
}
