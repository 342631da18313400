//! Crowds and oversized input leave weir as they found it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn thousands_of_filtered_clients_come_and_go_under_load() {
    let world = World::with(Backend::Embedded, 10, &[("WEIR_MEMORY_RING", "2MiB")]).await;
    let descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", world.weir.child.id()))
            .unwrap()
            .filter(|entry| {
                entry.as_ref().is_ok_and(|entry| {
                    entry
                        .path()
                        .read_link()
                        .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
                })
            })
            .count()
    };
    let mut marked =
        world.ndjson(json!({"filters": [{"field": "marker", "op": "exists"}]})).open().await;
    let mut baseline = (0, 0);
    for wave in 0..16 {
        let crowd = (0..250).map(|client| {
            let mut socket = TcpStream::connect(&world.weir.address).unwrap();
            let since = if client % 10 == 0 { "&since=0" } else { "" };
            write!(
                socket,
                "GET /v2/events?filters=n={}&fields=f{wave}{since} HTTP/1.1\r\nHost: weir\r\n\r\n",
                wave * 250 + client
            )
            .unwrap();
            socket
        });
        let mut crowd: Vec<_> = crowd.collect();
        crowd.iter_mut().for_each(|socket| socket.read_exact(&mut [0; 12]).unwrap());
        world
            .publish(
                "",
                numbered(wave * 250..(wave + 1) * 250, 100) + &json!({"marker": wave}).to_string(),
            )
            .await;
        drop(crowd);
        assert_eq!(marked.events(1).await[0]["marker"], wave);
        if wave == 3 || wave == 15 {
            let is_calm = async || {
                world.weir.metric(&["weir_subscriptions{", "events"]).await
                    + world.weir.metric(&["weir_views", "events"]).await
                    == 2.0
            };
            eventually("one client and one view are left", is_calm).await;
        }
        if wave == 3 {
            baseline = (descriptors(), world.weir.resident_mib());
        }
    }
    eventually("the sockets are closed", async || descriptors() <= baseline.0.min(16)).await;
    assert!(
        world.weir.resident_mib() < baseline.1 + 32,
        "from {} to {} MiB",
        baseline.1,
        world.weir.resident_mib()
    );
}

#[tokio::test]
async fn input_past_each_limit_is_refused_without_being_kept() {
    let world = World::new(Backend::Embedded, 1).await;
    #[cfg(feature = "sql")]
    world.weir.rows("SELECT 1").await;
    let before = world.weir.resident_mib();
    let many = |item: Value, count| vec![item; count];
    let deep = format!("{}{}", "{\"a\":".repeat(100_000), "}".repeat(100_000));
    for (method, path, body, status, limit) in [
        ("POST", "/v2/events", deep.clone(), 422, "128"),
        (
            "POST",
            "/v2/events",
            json!({"fields": many(json!("a"), 100_000)}).to_string(),
            422,
            "limits.fields",
        ),
        (
            "POST",
            "/v2/events",
            json!({"filters": many(json!("a=1"), 100_000)}).to_string(),
            422,
            "limits.filters",
        ),
        (
            "POST",
            "/v2/events",
            json!({"filters": [{"field": "a", "value": many(json!(1), 400_000)}]}).to_string(),
            422,
            "limits.filter_values",
        ),
        ("POST", "/v2/events", json!({"cursor": "A".repeat(1_000_000)}).to_string(), 422, "cursor"),
        ("POST", "/api/streams/events/events", deep, 422, "128"),
        (
            "POST",
            "/api/streams/events/events",
            json!({"a": "x".repeat(21 << 20)}).to_string(),
            413,
            "limits.record",
        ),
        (
            "PUT",
            "/api/streams/wide",
            json!({"partitions": 4_000_000_000u32}).to_string(),
            422,
            "limits.partitions",
        ),
    ] {
        world.weir.call(method, path).body(body).expect_error(status, &[limit]).await;
    }

    // Input that would never end, which only a refusal can answer.
    let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
    for (start, filler, status) in [
        ("POST /v2/events HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", &*chunk, "413"),
        ("POST /v2/events HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", &chunk, "413"),
        #[cfg(feature = "sql")]
        ("POST /api/query HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", &chunk, "413"),
        (
            "POST /api/streams/events/events HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n",
            &chunk,
            "413",
        ),
        ("GET /v2/events HTTP/1.1\r\nX-Long: ", &"x".repeat(0x10000), "431"),
    ] {
        let mut socket = TcpStream::connect(&world.weir.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(Duration::from_secs(5))).unwrap();
        let (mut writer, filler, mut answer) =
            (socket.try_clone().unwrap(), filler.to_owned(), [0; 12]);
        let writing = std::thread::spawn(move || {
            [start]
                .into_iter()
                .chain(std::iter::repeat_n(&*filler, 4096))
                .try_for_each(|text| writer.write_all(text.as_bytes()))
        });
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(&answer[9..], status.as_bytes(), "{start}");
        let _ = socket.shutdown(std::net::Shutdown::Both);
        let _ = writing.join().unwrap();
    }
    let peak = world.weir.peak_resident_mib();
    assert!(peak < before + 200, "from {before} MiB to a peak of {peak}");
}
