-- Times keep their spelling, and group by it.
SELECT id, time, due, expires, seen FROM bookings;
--> spelled
SELECT due, count(*) FROM bookings GROUP BY due;
--> spelled
--> dialect: by their text
SELECT count(DISTINCT due) FROM bookings;
--> spelled
SELECT id FROM bookings WHERE time LIKE '%+05:30';
--> spelled
SELECT substr(time, 1, 10), length(time), time || '!' FROM bookings;
--> spelled

-- They compare as instants.
SELECT id FROM bookings WHERE time BETWEEN '2023-07-30 00:00:00' AND '2023-07-30 23:59:59';
SELECT id FROM bookings WHERE time NOT BETWEEN '2023-07-29T06:00:00Z' AND '2023-08-01T02:00:00+02:00';
SELECT id FROM bookings WHERE time >= '2023-07-31';
SELECT id FROM bookings WHERE '2023-07-31T05:30:00+05:30' > time;
SELECT id FROM bookings WHERE time > TIMESTAMP '2023-07-31 12:00:00.5';
SELECT id FROM bookings WHERE time < TIMESTAMPTZ '2023-07-31 12:00:00-08:00';
SELECT id FROM bookings WHERE time >= '2023-08';
--> duckdb: SELECT id FROM bookings WHERE time >= '2023-08-01'
--> dialect: `'2023-07'`
SELECT id FROM bookings WHERE due = '2023-07-30T12:00:00Z';
SELECT id FROM bookings WHERE due <> '2023-07-30 14:00:00+02:00';
SELECT id FROM bookings WHERE due IN ('2023-07-30', '2023-07-31T12:00:00.000Z');
SELECT id FROM bookings WHERE due NOT IN ('2023-07-29', '2023-07-30', '2023-07-31', '2023-08-01');
SELECT id FROM bookings WHERE due IS DISTINCT FROM '2023-07-30T00:00:00Z';
SELECT id FROM bookings WHERE due < time;
SELECT id FROM bookings WHERE seen > '2023-07-31T12:00:00+02:00';
SELECT id FROM bookings WHERE seen >= due;
SELECT id FROM bookings WHERE expires > '2023-08-01';
SELECT id FROM bookings WHERE expires > now();
SELECT id FROM bookings WHERE expires = '9999-12-31T23:59:59Z';
SELECT id FROM bookings WHERE expires < '9999-01-01' AND expires > '0001-01-01';
SELECT count(*) FROM bookings WHERE expires > '3000-01-01' AND expires > time;
SELECT event.sequence FROM logs WHERE "@timestamp" >= '2023-07-30 10:00:00' AND "@timestamp" < '2023-07-31 10:00:00';
SELECT count(*) FROM logs WHERE "@timestamp" > now() - INTERVAL '1 hour';
SELECT id FROM github WHERE payload.issue.closed_at > '2023-08-01 00:00:00';
SELECT id, CASE WHEN time < '2023-07-31 00:00:00' THEN 'early' ELSE 'late' END FROM bookings;
SELECT count(*) FILTER (WHERE due <= '2023-07-30 12:00:00') FROM bookings;
SELECT id FROM bookings WHERE time > (SELECT max(created_at) FROM github WHERE created_at < '2023-08-01');
SELECT a.id, b.id FROM bookings a JOIN bookings b ON a.due = b.due AND a."order" = b."order" AND a.id < b.id;
SELECT b.id, g.id FROM bookings b JOIN github g ON g.created_at BETWEEN b.time AND b.time + INTERVAL '10 minutes';
SELECT id FROM bookings WHERE due IN (SELECT due FROM bookings WHERE id < 'ce-0003');
SELECT id FROM (SELECT id, time AS t FROM bookings) WHERE t < '2023-07-31 00:00:00';
WITH every AS (SELECT id, time AS t FROM bookings UNION ALL SELECT id, created_at FROM github)
  SELECT id FROM every ORDER BY t DESC, id LIMIT 40;
SELECT id FROM bookings WHERE coalesce(due, time) >= '2023-07-31 00:00:00';
SELECT id, greatest(due, time), least(due, time) FROM bookings;
SELECT id FROM bookings WHERE time > 'yesterday-ish';
--> refused: yesterday-ish

-- They sort as instants.
SELECT id, time FROM bookings ORDER BY time;
SELECT id, time AS t FROM bookings ORDER BY t DESC LIMIT 100;
SELECT due, id FROM bookings ORDER BY 1 NULLS FIRST, 2;
SELECT id FROM bookings ORDER BY expires DESC, id;
SELECT id FROM bookings ORDER BY seen, id LIMIT 20 OFFSET 100;
SELECT DISTINCT time FROM bookings ORDER BY time;
SELECT id FROM github ORDER BY payload.issue.closed_at, id;
SELECT min(time), max(time), min(due), max(due), min(seen), max(seen), max(expires) FROM bookings;
SELECT host.name, min("@timestamp"), max("@timestamp") AS last FROM logs GROUP BY 1 ORDER BY last;
SELECT "order" FROM bookings GROUP BY 1 HAVING max(time) > '2023-07-31 12:00:00';
SELECT type, array_agg(id ORDER BY time DESC) FROM bookings GROUP BY type;
SELECT id, row_number() OVER (PARTITION BY source ORDER BY time), rank() OVER (ORDER BY due) FROM bookings;
SELECT id, max(time) OVER (PARTITION BY "order"), lag(time) OVER (ORDER BY time) FROM bookings;
SELECT DISTINCT ON ("order") "order", id FROM bookings ORDER BY "order", time DESC;

-- Arithmetic and functions
SELECT id, time + INTERVAL '90 minutes', due - INTERVAL '1 day', seen + INTERVAL '1 month' FROM bookings;
SELECT span_id FROM spans WHERE "end" > start + INTERVAL '2 seconds';
SELECT id, CAST(time AS TIMESTAMP) AS t, CAST(time AS DATE) AS d, CAST(seen AS TIMESTAMPTZ) FROM bookings;
SELECT CAST(due AS TIMESTAMP), count(*) FROM bookings GROUP BY 1;
SELECT date_trunc('day', time), count(*) FROM bookings GROUP BY 1 ORDER BY 1;
SELECT date_trunc('hour', "@timestamp") AS hour, count(*) FROM logs GROUP BY hour HAVING count(*) > 2;
SELECT date_trunc('week', created_at), date_trunc('month', created_at), count(*) FROM github GROUP BY 1, 2;
SELECT id, extract(year FROM time), extract(hour FROM time), date_part('dow', time), date_part('doy', seen) FROM bookings;
SELECT id, extract(epoch FROM time) - 1690000000 FROM bookings;
SELECT id, to_timestamp(time) FROM bookings;
--> duckdb: SELECT id, time FROM bookings
--> dialect: `to_timestamp`
SELECT extract(hour FROM time AT TIME ZONE 'Europe/Berlin'), count(*) FROM bookings GROUP BY 1;
SELECT CAST(time AT TIME ZONE 'America/Los_Angeles' AS DATE), count(*) FROM bookings GROUP BY 1;
SELECT source.lsn, to_timestamp(CAST(floor(ts_ms / 1000.0) AS BIGINT)) FROM changes;
SELECT source.lsn FROM changes WHERE to_timestamp_millis(ts_ms) = ts;
--> duckdb: SELECT source.lsn FROM changes WHERE epoch_ms(ts_ms) = ts
--> dialect: names of functions
SELECT date_bin(INTERVAL '6 hours', time), count(*) FROM bookings GROUP BY 1;
--> duckdb: SELECT time_bucket(INTERVAL '6 hours', time), count(*) FROM bookings GROUP BY 1
--> dialect: names of functions
SELECT date_format(time, 'yyyy-MM-dd HH:00'), count(*) FROM bookings GROUP BY 1;
--> duckdb: SELECT strftime(time, '%Y-%m-%d %H:00'), count(*) FROM bookings GROUP BY 1
--> dialect: `date_format`
SELECT id, date_format(time, 'EEE, d MMM yy hh:mm:ss.SSS a'), date_format(due, '%d.%m.%Y %H') FROM bookings;
--> duckdb: SELECT id, strftime(time, '%a, %-d %b %y %I:%M:%S.%g %p'), strftime(due, '%d.%m.%Y %H') FROM bookings
--> dialect: `date_format`
SELECT id, to_char(time, 'YYYY-MM-DD HH24:MI:SS'), to_char(time, '%j') FROM bookings;
--> duckdb: SELECT id, strftime(time, '%Y-%m-%d %H:%M:%S'), strftime(time, '%j') FROM bookings
--> dialect: `to_char`
SELECT to_timestamp('29.07.2023 07:51', 'dd.MM.yyyy HH:mm'), to_timestamp('07/29/23 07:51', '%m/%d/%y %H:%M');
--> duckdb: SELECT TIMESTAMP '2023-07-29 07:51:00', TIMESTAMP '2023-07-29 07:51:00'
--> dialect: `to_timestamp`
