-- Queries that DataFusion by itself gets wrong. weir must give the right rows, or refuse.
--> or refused

-- The order of a subquery
WITH newest AS (SELECT id FROM bookings ORDER BY id DESC) SELECT * FROM newest LIMIT 3;
SELECT array_agg(id) FROM (SELECT id FROM bookings ORDER BY id DESC);

-- Lengths of time, and dates
SELECT id FROM github WHERE CAST(payload.issue.closed_at AS TIMESTAMP) - CAST(created_at AS TIMESTAMP) > INTERVAL '1 day';
SELECT id FROM github WHERE payload.issue.closed_at - created_at <= INTERVAL '2 days';
SELECT INTERVAL '25 hours' > INTERVAL '1 day', INTERVAL '24 hours' = INTERVAL '1 day';
SELECT span_id, extract(epoch FROM CAST("end" AS TIMESTAMP) - CAST(start AS TIMESTAMP)) FROM spans;
SELECT id FROM bookings WHERE time > DATE '2023-07-31';
SELECT id FROM bookings WHERE due = DATE '2023-07-30';
SELECT id FROM bookings WHERE kafka_timestamp > DATE '2023-08-01' - INTERVAL '6 hours';
SELECT count(*) FROM bookings WHERE kafka_timestamp < DATE '9999-12-31';
SELECT id, TRY_CAST(expires AS TIMESTAMP(6)) IS NULL FROM bookings;
--> duckdb: SELECT id, TRY_CAST(expires AS TIMESTAMP) IS NULL FROM bookings
--> dialect: holds any year
SELECT id, extract(year FROM expires) FROM bookings ORDER BY id;
SELECT id, extract(hour FROM to_timestamp(time) AT TIME ZONE 'Asia/Tokyo') FROM bookings;
--> duckdb: SELECT id, extract(hour FROM time AT TIME ZONE 'Asia/Tokyo') FROM bookings
SELECT source.lsn FROM changes WHERE from_unixtime(ts_ms / 1000) = to_timestamp_millis(ts_ms);
--> duckdb: SELECT source.lsn FROM changes WHERE ts_ms % 1000 = 0
SELECT id, coalesce(due, TIMESTAMP '2020-01-01 00:00:00') FROM bookings;

-- The keys of joins
SELECT k FROM (SELECT DISTINCT kind AS k FROM spans) a FULL JOIN (SELECT DISTINCT "offset" AS k FROM bookings) b USING (k);
SELECT * FROM (SELECT DISTINCT kind AS k FROM spans) a RIGHT JOIN (SELECT DISTINCT "offset" AS k FROM bookings) b USING (k);
SELECT * FROM (SELECT DISTINCT "offset" AS k FROM bookings) z LEFT JOIN (SELECT DISTINCT kind AS k FROM spans) a USING (k);
SELECT count(*) FROM (SELECT kind FROM spans) a NATURAL JOIN (SELECT 1 AS KIND) b;
SELECT count(*) FROM spans a JOIN spans b ON (a.retries IS NOT DISTINCT FROM b.retries) WHERE a.sampled = b.sampled;
SELECT count(*) FROM spans a JOIN spans b ON (a.retries IS NOT DISTINCT FROM b.retries) JOIN spans c ON c.span_id = b.parent_id;

-- Zero with a sign, and NaN
SELECT id FROM bookings WHERE data.delta = 0;
SELECT id FROM bookings WHERE data.delta < 0;
SELECT id FROM bookings WHERE data.delta IN (0, 2, 7, 8);
SELECT round(data.delta), count(*) FROM bookings GROUP BY 1;
SELECT count(DISTINCT data.delta) FROM bookings;
SELECT count(*) FROM bookings WHERE ceil(data.delta) = 0;
SELECT count(*) FROM bookings WHERE data.delta / data.delta < -5;
--> duckdb: SELECT 0

-- Windows
SELECT span_id, min(retries) OVER w, max(retries) OVER w FROM spans WINDOW w AS (ORDER BY span_id ROWS 1 PRECEDING);
SELECT span_id, sum(kind) OVER (w ORDER BY span_id) FROM spans WINDOW w AS (PARTITION BY name);
SELECT span_id, sum(kind) OVER v FROM spans WINDOW w AS (PARTITION BY name), v AS (w ORDER BY span_id);
SELECT id, count(*) OVER (ORDER BY time RANGE BETWEEN INTERVAL '1 hour' PRECEDING AND CURRENT ROW) FROM bookings;
SELECT source.lsn, count(*) OVER (ORDER BY after.quantity RANGE 1 PRECEDING) FROM changes;

-- Groups
SELECT kind, count(*) FROM spans GROUP BY kind WITH ROLLUP;
--> duckdb: SELECT kind, count(*) FROM spans GROUP BY ROLLUP (kind)
SELECT kind, name, count(*) FROM spans GROUP BY kind, name WITH CUBE;
--> duckdb: SELECT kind, name, count(*) FROM spans GROUP BY CUBE (kind, name)
SELECT type, min(payload.size) AS least FROM github WHERE type <> 'WatchEvent' GROUP BY type ORDER BY least LIMIT 2;
SELECT 'all', count(*) FROM spans WHERE kind > 9 GROUP BY 1;
SELECT count(DISTINCT time) AS times, count(DISTINCT CAST(time AS DATE)) AS days FROM bookings;
SELECT sum(kind * (retries + 1)) AS a, sum(kind * retries + 1) AS b FROM spans;
SELECT name, max(span_id) AS span_id FROM spans GROUP BY name ORDER BY max(span_id);
SELECT DISTINCT ON (after.id) after.id, after.status FROM changes ORDER BY after.id, ts DESC;
SELECT sum(sampled) FROM spans;
SELECT median(time) FROM bookings WHERE id < 'ce-0003';
SELECT regr_count(DISTINCT kind, retries) FROM spans;

-- Nulls in IN and in subqueries
SELECT id FROM bookings WHERE "offset" NOT IN (SELECT retries FROM spans) OR "end" = 1;
SELECT span_id FROM spans WHERE retries NOT IN (SELECT "end" FROM bookings) OR kind = 1;
SELECT id FROM bookings WHERE ("offset" IN (SELECT retries FROM spans)) IS NULL;
SELECT count(*) FROM bookings WHERE 99 NOT IN (SELECT retries FROM spans);
SELECT span_id FROM spans a WHERE kind NOT IN (SELECT retries FROM spans b WHERE b.span_id > a.span_id);
SELECT span_id FROM spans a WHERE kind NOT IN (SELECT retries FROM spans b WHERE b.trace_id = a.trace_id);
SELECT span_id FROM spans WHERE retries NOT IN (1, 2, 5, 6) OR retries NOT IN (3, 4, 7, 8);
SELECT span_id FROM spans WHERE NOT (retries IN (1, 2, 5, 6) AND retries IN (3, 4, 7, 8));
SELECT count(*) FROM spans WHERE retries IN (1, 2, 5, 6) AND retries NOT IN (2, NULL, 7, 8);
SELECT span_id FROM spans p WHERE EXISTS (SELECT count(*) FROM spans c WHERE c.parent_id = p.span_id);
SELECT span_id FROM spans p WHERE EXISTS (SELECT 1 FROM spans c WHERE c.parent_id = p.span_id LIMIT 1 OFFSET 1);
SELECT id FROM github g WHERE EXISTS (SELECT 1 FROM bookings b WHERE b."offset" = g.actor.id);
SELECT id, "offset" IN (SELECT kind FROM spans) FROM bookings;
SELECT span_id, power(retries, 0), status.message ~ '.*' FROM spans;

-- Casts and large numbers
SELECT count(*) FROM changes WHERE TRY_CAST(ts_ms AS INT) > 5;
SELECT id FROM bookings WHERE CAST(CAST(data.delta AS DECIMAL(5,2)) AS DECIMAL(5,0)) = -2;
SELECT count(TRY_CAST(message AS DECIMAL(10,2))) FROM logs;
SELECT round(span_id), trunc(span_id) FROM spans;
SELECT count(*) FROM changes WHERE source.lsn IN (9007199254740993, 1.5);
SELECT 1_000;
SELECT id, atan2("offset", "order") FROM bookings;
SELECT id, CAST(time AS TIMESTAMP), CAST(time AS DATE) FROM bookings;

-- Functions and operators
SELECT DISTINCT name, name SIMILAR TO 'end' FROM spans;
SELECT span_id, length(buckets) FROM spans;
SELECT span_id, retries ISNULL FROM spans;
FROM (SELECT kind FROM spans);
SELECT * FROM spans SEMI JOIN bookings ON kind > 9;

-- More odd values
SELECT id FROM bookings WHERE paid BETWEEN '2023-07-31 00:00:00' AND '2023-07-31 23:59:59';
SELECT max(paid) FROM bookings WHERE paid < '2023-08-01T00:00:00Z';
SELECT id FROM bookings WHERE day >= '2023-07-31 00:00:00';
SELECT span_id FROM spans ORDER BY digest;
SELECT span_id FROM spans WHERE digest > 18446744073709551450;
SELECT max(bound) FROM (SELECT unnest(bounds) AS bound FROM spans);
SELECT source.lsn FROM changes WHERE source.snapshot;
SELECT source.lsn FROM changes WHERE source.snapshot = false;
SELECT count(transaction.id), sum(after.note) FROM changes;
--> duckdb: SELECT 0, NULL
