//! Sends the requests of a file of answers, and holds weir to what the release answered.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::fixture;
use crate::support::client::Reply;
use crate::support::*;

/// A request and its answer. The body is checked in at most one of four ways.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exchange {
    about: String,
    /// The method and the path.
    ask: String,
    #[serde(default)]
    needs_sql: bool,
    /// The request's headers.
    #[serde(default)]
    send: BTreeMap<String, String>,
    body: Option<Value>,

    status: u16,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The names of the control events that come with `events`.
    control: Option<BTreeSet<String>>,
    /// By partition and offset, since partitions arrive in any order.
    events: Option<Value>,
    rows: Option<Value>,
    text: Option<String>,
    /// JSON to whose objects a later release may add members.
    includes: Option<Value>,
}

pub async fn check(weir: &Weir, file: &str) {
    let mut exchanges: Vec<Exchange> = serde_json::from_value(fixture::read_json(file)).unwrap();
    exchanges.retain(|exchange| cfg!(feature = "sql") || !exchange.needs_sql);
    assert!(!exchanges.is_empty(), "{file} asks nothing");
    for exchange in &exchanges {
        exchange.check(weir, &format!("{file}: {}", exchange.about)).await;
    }
}

/// Compares as text, so that the order of members counts.
pub fn assert_events(mut events: Vec<Value>, wanted: &Value, what: &str) {
    events.sort_by_key(place);
    assert_eq!(Value::from(events).to_string(), wanted.to_string(), "{what}");
}

impl Exchange {
    async fn check(&self, weir: &Weir, what: &str) {
        if let Some(wanted) = &self.includes {
            // Summaries and indexes may still be catching up.
            let mut answer = Value::Null;
            eventually(&format!("there is no lag in {what}"), async || {
                let reply = self.request(weir).await;
                let status = reply.status;
                answer = reply.json().await;
                assert!(status == self.status || status == 503, "{what}: {answer}");
                status == self.status && !lags(&answer)
            })
            .await;
            assert!(includes(&answer, wanted), "{what}\n   got {answer}\nwanted {wanted}");
            return;
        }
        let mut reply = self.request(weir).await;
        assert!(reply.status == self.status, "{what}: {}", reply.text().await);
        for (name, value) in &self.headers {
            assert_eq!(reply.header(name), value.as_str(), "{what}: {name}");
        }
        if let Some(wanted) = &self.events {
            let (mut events, mut control) = (Vec::new(), BTreeSet::new());
            while let Some(frame) = reply.frame().await {
                if frame.name == "message" {
                    events.push(frame.data);
                } else {
                    control.insert(frame.name);
                }
            }
            assert!(!reply.was_aborted, "{what}: the response was cut short");
            assert_events(events, wanted, what);
            if let Some(wanted) = &self.control {
                assert_eq!(&control, wanted, "{what}");
            }
        } else if let Some(wanted) = &self.rows {
            assert_eq!(reply.json().await.to_string(), wanted.to_string(), "{what}");
        } else if let Some(wanted) = &self.text {
            assert_eq!(&reply.text().await, wanted, "{what}");
        }
    }

    async fn request(&self, weir: &Weir) -> Reply {
        let (method, path) = self.ask.split_once(' ').unwrap();
        let mut call = weir.call(method, path);
        for (name, value) in &self.send {
            call = call.header(name, value);
        }
        if let Some(body) = &self.body {
            call = call.body(body.to_string());
        }
        call.send().await
    }
}

fn lags(answer: &Value) -> bool {
    match answer {
        Value::Object(members) => members
            .iter()
            .any(|(name, value)| if name == "record_lag" { *value != 0 } else { lags(value) }),
        Value::Array(items) => items.iter().any(lags),
        _ => false,
    }
}

fn includes(answer: &Value, wanted: &Value) -> bool {
    match (answer, wanted) {
        (Value::Object(answer), Value::Object(wanted)) => wanted.iter().all(|(name, wanted)| {
            answer.get(name).is_some_and(|answer| match name.as_str() {
                // Nothing may be added to an event.
                "event" | "events" => answer == wanted,
                _ => includes(answer, wanted),
            })
        }),
        (Value::Array(answer), Value::Array(wanted)) => {
            answer.len() == wanted.len()
                && answer.iter().zip(wanted).all(|(answer, wanted)| includes(answer, wanted))
        }
        _ => answer == wanted,
    }
}
