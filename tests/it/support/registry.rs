//! A schema registry that answers as Confluent's does, and Avro in its wire format.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use apache_avro::Schema;
use axum::http::{HeaderMap, StatusCode, Uri};

use super::{Backend, Value, World, json};

pub struct Registry {
    pub url: &'static str,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By path, with or without the query string. One with it is tried first. Null is the registry's
    /// own 404, and a number is a bare status.
    answers: HashMap<String, Value>,
    is_down: bool,
    token: Option<&'static str>,
    requests: Vec<String>,
}

impl Registry {
    /// It has a thread of its own, since tests block theirs while they start weir.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).leak();
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let answer = move |uri: Uri, headers: HeaderMap| {
            std::future::ready(shared.lock().unwrap().answer(&uri, &headers))
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                axum::serve(listener, axum::Router::new().fallback(answer)).await
            })
        });
        Self { url, state }
    }

    pub async fn world(&self, backend: Backend) -> World {
        World::with(backend, 1, &[("WEIR_SCHEMA_REGISTRY_URL", self.url)]).await
    }

    pub fn put(&self, path: &str, answer: Value) {
        self.state.lock().unwrap().answers.insert(path.to_owned(), answer);
    }

    pub fn put_avro(&self, id: u32, schema: &Value) {
        self.put(&format!("/schemas/ids/{id}"), json!({"schema": schema.to_string()}));
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    pub fn demand_token(&self, token: &'static str) {
        self.state.lock().unwrap().token = Some(token);
    }

    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl State {
    fn answer(&mut self, uri: &Uri, headers: &HeaderMap) -> (StatusCode, String) {
        self.requests.push(uri.to_string());
        if self.is_down {
            return (StatusCode::BAD_GATEWAY, String::new());
        }
        let given = headers.get("authorization").map(|value| value.to_str().unwrap().to_owned());
        if given != self.token.map(|token| format!("Bearer {token}")) {
            return (StatusCode::UNAUTHORIZED, String::new());
        }
        match self.answers.get(&uri.to_string()).or(self.answers.get(uri.path())) {
            Some(answer) if answer.is_null() => not_found(40401),
            Some(Value::Number(status)) => {
                (StatusCode::from_u16(status.as_u64().unwrap() as u16).unwrap(), String::new())
            }
            Some(answer) => (StatusCode::OK, answer.to_string()),
            None if uri.path().starts_with("/schemas/") => not_found(40403),
            None => not_found(40401),
        }
    }
}

fn not_found(code: u32) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, json!({"error_code": code, "message": "not found"}).to_string())
}

pub fn framed(id: u32, payload: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], payload].concat()
}

/// Encoded by `apache-avro`.
pub fn avro(schema: &Value, value: Value) -> Vec<u8> {
    weir::log::decoding::avro::allow_any_name();
    let schema = Schema::parse(schema).unwrap();
    let value = apache_avro::types::Value::from(value).resolve(&schema).unwrap();
    apache_avro::to_avro_datum(&schema, value).unwrap()
}

/// A record type. `fields` is an object of names and types.
pub fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter().map(|(name, kind)| {
        let mut field = json!({"name": name, "type": kind});
        if kind[0] == "null" {
            field["default"] = Value::Null;
        }
        field
    });
    json!({"type": "record", "name": name, "fields": fields.collect::<Value>()})
}
