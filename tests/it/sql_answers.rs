//! Queries on odd data give the answer that their author meant, or a 422 that says why not.
//! `tests/interop` compares many more with DuckDB.

use crate::support::*;

/// Each case has a query and its rows, as the text of a JSON list of lists.
pub async fn check_rows(weir: &Weir, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (sql, wanted) in cases {
        for index in [true, false] {
            let body = json!({"sql": sql, "index": index}).to_string();
            let text = weir.call("POST", "/api/query").body(body).send().await.text().await;
            let got = rows_of(&text).unwrap_or(text);
            if got != *wanted {
                wrong.push(format!("{sql} (index: {index})\n   got {got}\nwanted {wanted}"));
                break;
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Keeps the digits of numbers as weir sent them.
fn rows_of(text: &str) -> Option<String> {
    let rows: Vec<&serde_json::value::RawValue> = serde_json::from_str(text).ok()?;
    let rows = rows.iter().map(|row| {
        let values = weir::event::walk::members(row.get().as_bytes());
        let values: Vec<_> = values.map(|(_, value)| String::from_utf8_lossy(value)).collect();
        format!("[{}]", values.join(","))
    });
    Some(format!("[{}]", rows.collect::<Vec<_>>().join(",")))
}

pub async fn check_refusals(weir: &Weir, cases: &[(&str, &[&str])]) {
    let mut wrong = Vec::new();
    for (sql, pieces) in cases {
        let reply = weir.query(sql).send().await;
        let (status, body) = (reply.status, reply.json().await);
        let message = body["message"].as_str().unwrap_or_default();
        let is_clear = pieces.iter().all(|piece| message.contains(piece));
        if status != 422 || !is_clear || message.contains("Internal error") {
            wrong.push(format!("{sql}\n   got {status} {body}\nwanted {pieces:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

async fn world_of(events: &[&str]) -> World {
    let world = World::new(Backend::Embedded, 1).await;
    world.publish("", events.join("\n")).await;
    world
}

#[tokio::test]
async fn keywords_are_names_and_no_sql_is_dropped() {
    let event = r#"{"end":5,"offset":1,"user":{"id":2},"issue":{"user":{"login":"a"}},"current_date":"x","log.level":"info"}"#;
    let world = world_of(&[event, event]).await;
    check_rows(
        &world.weir,
        &[
            ("SELECT count(*), end FROM events GROUP BY end", "[[2,5]]"),
            ("SELECT CASE WHEN end > 1 THEN end END FROM events LIMIT 1", "[[5]]"),
            (
                "SELECT issue.user.login, offset, user.id, current_date FROM events LIMIT 1",
                r#"[["a",1,2,"x"]]"#,
            ),
            ("SELECT DISTINCT log.level FROM events", r#"[["info"]]"#),
            ("SELECT count(*) FROM events WHERE end IS DISTINCT FROM 1 AND end = 4", "[[0]]"),
            ("SELECT end NOTNULL FROM events LIMIT 1", "[[true]]"),
        ],
    )
    .await;
    check_refusals(
        &world.weir,
        &[
            ("SELECT 1 FROM events LIMIT 1 END SELECT 2", &["end of statement"]),
            ("SELECT 1_000", &["no number"]),
            ("SELECT 1 FROM events PREWHERE end = 1", &["PREWHERE"]),
            ("SELECT count(*) FROM events GROUP BY end WITH ROLLUP", &["ROLLUP ("]),
            ("SELECT end FROM events EXCEPT ALL SELECT 5", &["EXCEPT"]),
            ("SELECT avg(user) FROM events", &["avg", "CAST"]),
            ("SELECT uper('a')", &["did you mean \"upper\""]),
            ("SELECT format('a')", &["use concat"]),
            ("SELECT title FROM events", &["no column \"title\"; DESCRIBE"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn numbers_neither_wrap_nor_compare_as_text() {
    let world = world_of(&[
        r#"{"ns":1767322800000000000,"total":9,"odd":1,"id":18446744073709551615,"x":-0.0}"#,
        r#"{"ns":1767322800000000000,"total":100,"odd":"n/a","id":18446744073709551614,"x":0.0}"#,
        r#"{"ns":9000000000000000000,"total":"12","odd":10,"id":5,"x":-0.2}"#,
    ])
    .await;
    check_rows(&world.weir, &[
        ("SELECT max(total), sum(total), min(total + 1) FROM events", "[[100,121,10]]"),
        ("SELECT total FROM events ORDER BY 1 DESC", r#"[["100"],["12"],["9"]]"#),
        ("SELECT total FROM events WHERE total BETWEEN 9.5 AND '99'", r#"[["12"]]"#),
        ("SELECT max(total) AS total FROM events HAVING max(total) > 50", "[[100]]"),
        ("SELECT sum(CAST(ns AS DECIMAL(38, 0))) FROM events", "[[12534645600000000000]]"),
        ("SELECT count(*) FILTER (WHERE odd > 2), count(*) FILTER (WHERE odd <> 1) FROM events", "[[1,2]]"),
        ("SELECT sum(nullif(odd, 'n/a')), sum(TRY_CAST(odd AS DOUBLE)) FROM events", "[[11,11.0]]"),
        ("SELECT id FROM events WHERE id = 18446744073709551614", r#"[["18446744073709551614"]]"#),
        ("SELECT min(id), sum(id) FROM events", r#"[["5",36893488147419103234]]"#),
        ("SELECT round(x), count(*) FROM events GROUP BY 1", "[[0.0,3]]"),
        ("SELECT count(*) FROM events a JOIN events b ON a.total = b.kafka_offset + 10", "[[1]]"),
    ]).await;
    check_refusals(
        &world.weir,
        &[
            ("SELECT sum(ns) FROM events", &["too large", "DECIMAL(38, 0)"]),
            (
                "SELECT ns * 2 FROM events",
                &["overflows", "DECIMAL(38, 0)", "partition 0, offset 2"],
            ),
            (
                "SELECT sum(odd) FROM events",
                &["'n/a'", "TRY_CAST", "\"odd\" of events, partition 0, offset 1"],
            ),
            ("SELECT CAST(odd AS BIGINT) FROM events", &["'n/a'", "partition 0, offset 1"]),
            ("SELECT CAST('' AS DECIMAL(5, 2))", &["no digits"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn a_value_of_another_shape_hides_no_members() {
    let world = world_of(&[
        r#"{"who":{"name":"a","age":7,"at":{"x":1}},"tags":["x","y"],"before":{"v":1},"after":{"v":1},"flag":true,"none":null}"#,
        r#"{"who":"anonymous","tags":"z","after":{"v":2},"flag":"false"}"#,
    ]).await;
    check_rows(
        &world.weir,
        &[
            (
                "SELECT who.name, WHO.age + 1, who.at FROM events",
                r#"[["a",8,{"x":1}],[null,null,null]]"#,
            ),
            ("SELECT unnest(tags) FROM events", r#"[["x"],["y"],["z"]]"#),
            ("SELECT tags[1] FROM events WHERE NOT flag", r#"[["z"]]"#),
            (
                "SELECT nullif(after, before).v, (CASE WHEN flag THEN after END).v FROM events",
                "[[null,1],[2,null]]",
            ),
            ("SELECT count(none.x), sum(none) FROM events", "[[0,null]]"),
            (
                "SELECT who->>'name', who->'at', who->'at'->>'x' = 1 FROM events",
                r#"[["a","{\"x\":1}",true],[null,null,null]]"#,
            ),
            (
                "SELECT get_json_object(tags, '$[1]'), after->>'v', tags->>-1 FROM events LIMIT 1",
                r#"[["y","1","y"]]"#,
            ),
            (
                "SELECT to_json(who), to_json(after) FROM events OFFSET 1",
                r#"[["\"anonymous\"","{\"v\":2}"]]"#,
            ),
            (
                "SELECT md5('a'), left(sha2('a', 256), 8), left(sha1('a'), 8)",
                r#"[["0cc175b9c0f1b6a831c399e269772661","ca978112","86f7e437"]]"#,
            ),
        ],
    )
    .await;
    check_refusals(
        &world.weir,
        &[
            ("SELECT who.nmae FROM events", &["did you mean \"name\""]),
            ("SELECT tags[0] FROM events", &["count from 1"]),
            ("SELECT get_json_object(tags, '$[*]') FROM events", &["wildcards"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn times_compare_as_times_and_keep_their_spelling() {
    let world = world_of(&[
        r#"{"n":1,"dt":"2023-07-29T07:51:39Z","odd":"2023-07-29 07:00:00"}"#,
        r#"{"n":2,"dt":"2023-07-29T07:51:39.5Z","odd":""}"#,
        r#"{"n":3,"dt":"2023-07-30T01:00:00+18:00","odd":"n/a"}"#,
        r#"{"n":4,"dt":"9999-12-31T23:59:59Z"}"#,
    ])
    .await;
    world.weir.index("dt", None).await;
    let day = "BETWEEN '2023-07-29 00:00:00' AND '2023-07-29 23:59:59'";
    check_rows(&world.weir, &[
        (&format!("SELECT n FROM events WHERE dt {day}"), "[[1],[2],[3]]"),
        (&format!("SELECT n FROM events WHERE odd {day}"), "[[1]]"),
        ("SELECT n FROM events ORDER BY dt", "[[3],[1],[2],[4]]"),
        ("SELECT min(dt), max(dt) FROM events WHERE n < 4", r#"[["2023-07-30T01:00:00+18:00","2023-07-29T07:51:39.5Z"]]"#),
        ("SELECT n FROM events WHERE dt > now() OR dt = '2023-07-29 09:00+02:00'", "[[3],[4]]"),
        ("SELECT n FROM events WHERE dt >= '2023-08' AND dt <> ''", "[[4]]"),
        ("SELECT first_value(n ORDER BY dt) FROM (SELECT n, dt FROM events)", "[[3]]"),
        ("SELECT date_format(dt, 'yyyy-MM-dd HH:00'), date_format(dt, '%H'), to_char(dt, 'HH24:MI') FROM events LIMIT 1", r#"[["2023-07-29 07:00","07","07:51"]]"#),
        ("SELECT count(*) FROM events WHERE ROWTIME > '2020-01-02T00:00:00'", "[[4]]"),
        ("SELECT extract(epoch FROM max(dt) - min(dt)), max(dt) - min(dt) > INTERVAL '1 day' FROM events WHERE n < 3", "[[0.5,false]]"),
    ]).await;
    let sql = "SELECT n FROM events WHERE dt > '2023-07-29 07:51:39'";
    assert_eq!(world.weir.rows_and_planned(sql, true).await.1, 2);
    let events = world.read(json!({"since": 0, "filters": ["dt<=2023-07-29 07:51:39"]})).await;
    assert_eq!(events.iter().map(|event| &event["n"]).collect::<Vec<_>>(), [1, 3]);
    check_refusals(
        &world.weir,
        &[
            ("SELECT n FROM events WHERE dt > '07/29/2023'", &["is not a time"]),
            ("SELECT n FROM events WHERE dt > 1690000000", &["to_timestamp_seconds"]),
            ("SELECT date_format(dt, 'YYYY') FROM events WHERE n = 1", &["yyyy-MM-dd"]),
            ("SELECT dt + INTERVAL '1 day' FROM events", &["TIMESTAMP(6)", "offset 3"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn nulls_and_order_survive_joins_subqueries_and_windows() {
    let world = world_of(&[
        r#"{"id":1,"g":"a","n":1}"#,
        r#"{"id":2,"g":"a","n":2}"#,
        r#"{"id":3,"g":"b"}"#,
    ])
    .await;
    check_rows(&world.weir, &[
        ("WITH a AS (SELECT id FROM events ORDER BY id DESC) SELECT * FROM a LIMIT 1", "[[3]]"),
        ("SELECT id FROM events FULL JOIN (SELECT 9 AS id) b USING (id) ORDER BY id", "[[1],[2],[3],[9]]"),
        ("SELECT * FROM (SELECT id FROM events) z LEFT JOIN (SELECT 1 AS id) a USING (id) ORDER BY 1", "[[1],[2],[3]]"),
        ("SELECT id FROM events WHERE id NOT IN (SELECT n FROM events) OR id = 1", "[[1]]"),
        ("SELECT g, min(n) AS m FROM events GROUP BY g ORDER BY m LIMIT 3", r#"[["a",1],["b",null]]"#),
        ("SELECT min(n) OVER (ORDER BY id ROWS CURRENT ROW) FROM events", "[[1],[2],[null]]"),
        ("SELECT 'a', count(*) FROM events WHERE id > 9 GROUP BY 1", "[]"),
        ("SELECT sum(id * (n + 1)) AS a, sum(id * n + 1) AS b, max(id) AS c, max(CAST(id AS TEXT)) AS d FROM events", r#"[[8,7,3,"3"]]"#),
        ("SELECT DISTINCT ON (g) g, id FROM events ORDER BY g, id DESC", r#"[["a",2],["b",3]]"#),
    ]).await;
}

#[tokio::test]
async fn distinct_tuples_take_little_memory() {
    let world = World::new(Backend::Embedded, 1).await;
    world
        .publish("", lines((0..10_000).map(|n| json!({"a": n % 2, "u": format!("u{}", n % 5001)}))))
        .await;
    let sql = "SELECT count(DISTINCT u), count(DISTINCT (a, u)), count(DISTINCT a, u) FROM events";
    check_rows(&world.weir, &[(sql, "[[5001,10000,10000]]")]).await;
}

#[tokio::test]
async fn indexes_keep_all_digits_and_work_together() {
    let world = world_of(&[
        r#"{"x":0.0999999999999999999999,"s":"abc"}"#,
        r#"{"x":0.1,"s":"aBc"}"#,
        r#"{"x":0.1000000000000000000001,"s":"axe"}"#,
        r#"{"s":"ABC"}"#,
    ])
    .await;
    world.weir.index("x", None).await;
    for (filter, offset) in
        [("x<0.1", 0), ("x=0.1", 1), ("x>0.1", 2), ("x=0.1000000000000000000001", 2)]
    {
        assert_eq!(
            sorted_places(&world.read(json!({"since": 0, "filters": [filter]})).await),
            [(0, offset)],
            "{filter}"
        );
    }
    world.weir.index("s", Some("SUBSTRING($field, 1, 1)")).await;
    world.weir.index("s", Some("UPPER($field)")).await;
    let sql = "SELECT s FROM events WHERE s = 'abc'";
    assert_eq!(world.weir.rows_and_planned(sql, true).await, (json!([{"s": "abc"}]), 2));
}

const ODD: [&str; 3] = [
    r#"{"id":1,"n":5,"total":9,"dt":"2023-07-29T10:00:00+05:00","day":"2023-07-29","mt":"n/a","odd":"n/a","vs":[9,100,"12"],"tags":["x","y"],"flag":true,"before":null,"after":{"id":1767322800000000001}}"#,
    r#"{"id":2,"n":20,"total":100,"dt":"2023-07-29T07:00:00Z","day":"2023-07-30","mt":"2024-01-01T00:00:00Z","odd":200,"vs":[1],"tags":"abc","flag":"true","before":null,"after":{"id":1767322800000000003}}"#,
    r#"{"id":3,"n":300,"total":"12","dt":"2023-07-29T07:00:00.5Z","day":"2023-07-29","mt":"2022-01-01T00:00:00Z","odd":3,"flag":false}"#,
];

#[tokio::test]
async fn any_and_all_compare_the_outer_row_with_the_subquerys() {
    let world = world_of(&ODD).await;
    let mut cases = Vec::new();
    for (condition, ids) in [
        ("n = ANY (SELECT n FROM events WHERE id = 2)", "[[2]]"),
        ("n <> ALL (SELECT n FROM events WHERE id = 2)", "[[1],[3]]"),
        ("n >= ALL (SELECT n FROM events)", "[[3]]"),
        ("n > ANY (SELECT n FROM events)", "[[2],[3]]"),
        ("n > ALL (SELECT nullif(n, 300) FROM events)", "[]"),
        ("n >= ALL (SELECT n FROM events b WHERE b.day = events.day)", "[[2],[3]]"),
        ("n NOT IN (SELECT n FROM events b WHERE b.day = events.day AND id = 3)", "[[1],[2]]"),
        ("n NOT IN (SELECT nullif(id, 3) FROM events b WHERE b.day = events.day)", "[[2]]"),
        ("nullif(id, id) NOT IN (SELECT n FROM events b WHERE b.id > events.id)", "[[3]]"),
        ("dt IN (SELECT dt FROM events b WHERE b.day = events.day AND id = 3)", "[[3]]"),
        ("(n IN (SELECT nullif(n, 5) FROM events b WHERE b.day = events.day)) IS NULL", "[[1]]"),
        ("total >= ALL (SELECT total FROM events)", "[[2]]"),
        ("dt > ANY (SELECT dt FROM events WHERE id = 2)", "[[3]]"),
        ("50 < ANY(vs)", "[[1]]"),
        ("(dt, id) > ('2023-07-29T07:00:00Z', 2)", "[[3]]"),
        ("(dt, id) = ('2023-07-29T05:00:00Z', 1)", "[[1]]"),
        ("mt > dt", "[[2]]"),
        ("mt >= '2023'", "[[2]]"),
        ("odd > total", "[[2]]"),
        ("n = (SELECT max(n) FROM events b WHERE b.day = events.day)", "[[2],[3]]"),
    ] {
        cases.push((format!("SELECT id FROM events WHERE {condition} ORDER BY id"), ids));
    }
    let cases: Vec<_> = cases.iter().map(|(sql, ids)| (sql.as_str(), *ids)).collect();
    check_rows(&world.weir, &cases).await;
}

#[tokio::test]
async fn values_keep_their_meaning_through_unions_arrays_and_choices() {
    let world = world_of(&ODD).await;
    let nested = (0..20).fold("dt".to_owned(), |inner, _| format!("greatest({inner}, dt)"));
    check_rows(
        &world.weir,
        &[
            ("SELECT max(v) FROM (SELECT total v FROM events UNION ALL SELECT n FROM events)", "[[300]]"),
            ("SELECT max(v) FROM (SELECT dt v FROM events UNION ALL SELECT NULL)", r#"[["2023-07-29T07:00:00.5Z"]]"#),
            ("SELECT max(total) FROM (SELECT day, total FROM events UNION ALL BY NAME SELECT total, day FROM events)", "[[100]]"),
            ("SELECT max(CASE WHEN id < 3 THEN total ELSE length(day) END) FROM events", r#"[["100"]]"#),
            ("SELECT max(n) FROM (SELECT * REPLACE (total AS n) FROM events)", "[[100]]"),
            ("SELECT max(v) FROM (SELECT unnest(array_distinct(vs)) v FROM events)", "[[100]]"),
            ("SELECT array_max(array_agg(total)) FROM events", "[[100]]"),
            ("SELECT DISTINCT ON (dt) id FROM events ORDER BY dt", "[[1],[2],[3]]"),
            ("SELECT DISTINCT ON (day) day, id FROM events ORDER BY day, id DESC", r#"[["2023-07-29",3],["2023-07-30",2]]"#),
            ("SELECT array_agg(DISTINCT total ORDER BY total) FROM events", r#"[[["9","12","100"]]]"#),
            ("SELECT string_agg(DISTINCT day, ' ' ORDER BY day DESC) FROM events", r#"[["2023-07-30 2023-07-29"]]"#),
            ("SELECT count(DISTINCT coalesce(after.id, before.id)), max(greatest(after.id, before.id)) FROM events", "[[2,1767322800000000003]]"),
            ("SELECT length(tags) FROM events", "[[2],[3],[null]]"),
            ("SELECT count(*) FILTER (WHERE flag), bool_and(flag) FROM events", "[[2,false]]"),
            ("SELECT INTERVAL '1 hour' + DATE '2023-07-29' = TIMESTAMP '2023-07-29 01:00:00'", "[[true]]"),
            ("SELECT to_unixtime('1970-01-01 01:00:00Z', 'yyyy-MM-dd HH:mm:ssXXX')", "[[3600]]"),
            (&format!("SELECT {nested} FROM events WHERE id = 2"), r#"[["2023-07-29T07:00:00Z"]]"#),
        ],
    )
    .await;
    check_refusals(
        &world.weir,
        &[
            ("SELECT (after ->> 'id') + 0 FROM events", &["rounded", "CAST(x AS BIGINT)"]),
            ("SELECT to_timestamp('2023-07-29 10', 'yyyy-MM-dd HH')", &["no minutes"]),
            ("SELECT to_timestamp('2023-07-29 10:30', 'yyyy-MM-dd hh:mm')", &["write HH"]),
        ],
    )
    .await;
    let sql = "SELECT id FROM events WHERE mt ILIKE :text ORDER BY id LIMIT :count OFFSET :skip";
    let request = json!({"sql": sql, "params": {"text": "%t%", "count": 1, "skip": 1}});
    assert_eq!(world.weir.answer(request).await.0, json!([{"id": 3}]));
}

#[tokio::test]
async fn a_decimal_compares_exactly_with_a_quoted_constant_and_after_abs() {
    let pins = "columns = { d = 'decimal(12,4)', w = 'decimal(38,21)' }";
    let world = World::configured(Backend::Embedded, 1, pins).await;
    world.publish("", r#"{"d":0.0001,"w":12345678901.000000000000000000001}"#).await;
    let sql = "SELECT d > '0.00005', abs(w) = 12345678901.000000000000000000001 FROM events";
    check_rows(&world.weir, &[(sql, "[[true,true]]")]).await;
}

#[tokio::test]
async fn a_map_has_the_last_value_of_a_repeated_name() {
    let world = World::configured(Backend::Embedded, 1, "columns.m = 'map<string,bigint>'").await;
    world.publish("", r#"{"m":{"a":1,"b":2,"a":3}}"#).await;
    check_rows(&world.weir, &[("SELECT m['a'], m FROM events", r#"[[3,{"b":2,"a":3}]]"#)]).await;
}
