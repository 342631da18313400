SELECT count(*), count(before), count(after), count(after.discount), count(DISTINCT after.id) FROM changes;
SELECT op, count(*), sum(after.discount), avg(after.discount), min(after.customer), max(after.customer) FROM changes GROUP BY op;
SELECT count(*), sum(kind), avg(kind), min(name), array_agg(kind) FROM spans WHERE kind > 9;
SELECT after.status AS s, after.gift AS g, count(*) AS n FROM changes GROUP BY s, g HAVING n > 5;
SELECT source, "end", count(*) FROM bookings GROUP BY ALL;
SELECT source, type, sum(data.amount), grouping(source) FROM bookings GROUP BY ROLLUP (source, type);
SELECT kind, sampled, count(*) FROM spans GROUP BY CUBE (kind, sampled);
SELECT kind, name, max(retries) FROM spans GROUP BY GROUPING SETS ((kind), (name), ());
SELECT "order" % 7, sum(data.amount) FROM bookings GROUP BY "order" % 7 HAVING avg(data.amount) > 200;
SELECT count(*) FROM bookings HAVING max("offset") = 9;
SELECT name, count(*) FILTER (WHERE sampled), sum(retries) FILTER (WHERE status.code = 2) FROM spans GROUP BY name;
SELECT count(DISTINCT retries), sum(DISTINCT retries), avg(DISTINCT retries) FROM spans;
SELECT count(DISTINCT subject), count(DISTINCT (source, subject)) FROM bookings;
SELECT type, count(DISTINCT actor), count(DISTINCT (repo.name, org.login)) FROM github GROUP BY type;
SELECT count(DISTINCT buckets), count(DISTINCT status) FROM spans;
SELECT kind, median(retries), stddev(retries), var_samp(retries), stddev_pop(retries) FROM spans GROUP BY kind;
SELECT percentile_cont(0.75) WITHIN GROUP (ORDER BY event.duration), median(event.duration) FROM logs;
SELECT corr("order", data.amount), covar_pop("order", data.amount), regr_slope(data.amount, "order") FROM bookings;
SELECT trace_id, bool_and(sampled), bool_or(sampled), bit_or(retries), bit_and(kind) FROM spans GROUP BY 1;
SELECT trace_id, string_agg(name, '>' ORDER BY span_id DESC), array_agg(retries ORDER BY span_id) FROM spans GROUP BY 1;
SELECT repo.name, array_agg(DISTINCT actor.login ORDER BY actor.login) FROM github GROUP BY 1;
SELECT after.id, last_value(after.status ORDER BY source.lsn) FROM changes GROUP BY 1;
--> duckdb: SELECT after.id, last(after.status ORDER BY source.lsn) FROM changes GROUP BY 1
--> dialect: names of functions
SELECT status, count(*) FROM spans GROUP BY status;
SELECT payload.issue.labels, count(*) FROM github GROUP BY 1;
SELECT avg(n), max(n) FROM (SELECT count(*) AS n FROM github GROUP BY actor.id);
SELECT type, round(100.0 * count(*) / sum(count(*)) OVER (), 3) FROM github GROUP BY type;

-- 64-bit integers
SELECT min(span_id), max(span_id), count(DISTINCT span_id), max(start_ns) - min(start_ns) FROM spans;
SELECT sum(source.lsn), max(source.lsn) + 1 FROM changes;
SELECT avg(start_ns) / 1e18 FROM spans;
SELECT sum(CAST(start_ns AS DECIMAL(38,0))) FROM spans;
SELECT sum(start_ns) FROM spans;
--> refused: DECIMAL
--> dialect: overflow
SELECT kind, sum(span_id) FROM spans GROUP BY kind;
--> refused: DECIMAL
SELECT sum(DISTINCT start_ns) FROM spans;
--> refused: DECIMAL
SELECT sum(end_ns) FROM spans;
--> or refused
SELECT sum(start_ns) OVER (ORDER BY span_id ROWS 9 PRECEDING) AS s FROM spans ORDER BY s;
--> refused: DECIMAL
SELECT max(span_id + kind) FROM spans;
--> refused: DECIMAL
SELECT max(start_ns * 1000) FROM spans;
--> refused: DECIMAL
SELECT min(-2 - span_id) FROM spans;
--> refused: DECIMAL
SELECT 9223372036854775807 + 1;
--> refused: DECIMAL

-- DISTINCT, ORDER BY and LIMIT
SELECT DISTINCT subject FROM bookings ORDER BY subject;
SELECT DISTINCT op, after.gift FROM changes;
SELECT DISTINCT actor FROM github;
SELECT DISTINCT lower("log.level") AS level FROM logs ORDER BY level DESC;
SELECT actor.login AS who, count(*) AS n FROM github GROUP BY who ORDER BY n DESC, who LIMIT 5;
SELECT repo.name, type, count(*) FROM github GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 6 OFFSET 2;
SELECT name FROM spans GROUP BY name ORDER BY sum(retries) DESC, name;
SELECT -"order" AS "order", id FROM bookings ORDER BY "order", id;
SELECT id FROM bookings ORDER BY length(subject) NULLS FIRST, data.amount DESC, id LIMIT 70;
SELECT span_id FROM spans ORDER BY sampled, retries DESC NULLS LAST, span_id;
SELECT span_id FROM spans ORDER BY retries DESC, span_id;
--> duckdb: SELECT span_id FROM spans ORDER BY retries DESC NULLS FIRST, span_id
--> dialect: `NULLS FIRST`
SELECT id FROM bookings ORDER BY id OFFSET 235;
SELECT count(*) FROM (SELECT * FROM logs LIMIT 170);
SELECT id FROM bookings LIMIT 0;

-- Windows
SELECT id, row_number() OVER (PARTITION BY source ORDER BY id), dense_rank() OVER (ORDER BY "order") FROM bookings;
SELECT id, percent_rank() OVER w, cume_dist() OVER w FROM bookings WINDOW w AS (PARTITION BY type ORDER BY "offset");
SELECT id, ntile(7) OVER (ORDER BY id) FROM bookings;
SELECT span_id, lag(retries) OVER w, lead(retries, 2, -1) OVER w FROM spans WINDOW w AS (PARTITION BY kind ORDER BY span_id);
SELECT span_id, first_value(name) OVER w, last_value(name) OVER w, nth_value(name, 2) OVER w FROM spans
  WINDOW w AS (PARTITION BY trace_id ORDER BY span_id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING);
SELECT span_id, last_value(retries IGNORE NULLS) OVER (ORDER BY span_id) FROM spans;
SELECT id, sum(data.amount) OVER (ORDER BY "order"), count(*) OVER (PARTITION BY subject) FROM bookings;
SELECT span_id, avg(retries) OVER w, sum(retries) OVER w, count(retries) OVER w FROM spans WINDOW w AS (ORDER BY span_id ROWS 1 PRECEDING);
SELECT id, count(*) OVER (ORDER BY "order" RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING) FROM bookings;
SELECT id, count(*) OVER (ORDER BY kafka_timestamp RANGE INTERVAL '1 hour' PRECEDING) FROM bookings;
SELECT span_id, count(DISTINCT name) OVER (PARTITION BY trace_id), sum(kind) FILTER (WHERE sampled) OVER (PARTITION BY trace_id) FROM spans;
SELECT source.lsn FROM changes QUALIFY row_number() OVER (PARTITION BY coalesce(after.id, before.id) ORDER BY source.lsn DESC) = 1;
SELECT * FROM (SELECT id, source, rank() OVER (PARTITION BY source ORDER BY data.amount DESC) AS r FROM bookings) WHERE r <= 3 AND id > 'ce-0050';
SELECT source.lsn, (lag(after) OVER (ORDER BY source.lsn)).status FROM changes;
