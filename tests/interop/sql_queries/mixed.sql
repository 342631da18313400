-- A column of mixed types is text when it is selected.
SELECT after.total, after.quantity FROM changes;
--> spelled
SELECT http.status, count(*) FROM logs GROUP BY 1;
--> spelled
SELECT DISTINCT user FROM logs;
--> spelled
SELECT event.sequence FROM logs WHERE http.bytes = 'n/a' OR user = 'anonymous';
--> spelled
SELECT event.sequence FROM logs WHERE http.status = '404' OR http.status LIKE '5%';
--> spelled
SELECT count(http.bytes), count(user), count(tags) FROM logs;
--> spelled

-- Numbers, some of them quoted
SELECT sum(after.total), avg(after.total), min(after.total), max(after.total) FROM changes;
SELECT after.status, sum(after.quantity), max(after.quantity), min(before.total) FROM changes GROUP BY 1;
SELECT median(after.total), stddev(after.total), var_pop(after.quantity) FROM changes;
SELECT after.id FROM changes GROUP BY 1 HAVING max(after.total) > 900;
SELECT after.id, max(after.total) AS most FROM changes WHERE op <> 'd' GROUP BY 1 ORDER BY most DESC, 1 LIMIT 10;
SELECT source.lsn, after.total * after.quantity, after.total - before.total, after.total + 1, -after.total FROM changes;
SELECT source.lsn, after.total / 4.0, after.quantity % 5 FROM changes;
SELECT source.lsn, abs(after.total), round(after.total), floor(after.total), sqrt(after.quantity), power(after.quantity, 2) FROM changes;
SELECT source.lsn, CAST(after.total AS DOUBLE), CAST(after.quantity AS INT), CAST(before.total AS DECIMAL(10,2)) FROM changes;
SELECT source.lsn FROM changes WHERE after.total > 99;
SELECT source.lsn FROM changes WHERE after.total = 12;
SELECT source.lsn FROM changes WHERE after.total BETWEEN 9.25 AND 100;
SELECT source.lsn FROM changes WHERE after.total IN (9, 12.5, 100);
SELECT source.lsn FROM changes WHERE after.total NOT IN (9, 12, 100, 1000);
SELECT source.lsn FROM changes WHERE after.total > before.total;
SELECT source.lsn FROM changes WHERE after.quantity < after.weight;
SELECT source.lsn FROM changes WHERE after.total > (SELECT avg(after.total) FROM changes);
SELECT source.lsn FROM changes ORDER BY after.total, source.lsn;
SELECT source.lsn FROM changes ORDER BY after.quantity DESC NULLS LAST, 1 LIMIT 60;
SELECT lsn FROM (SELECT source.lsn AS lsn, after.total AS total FROM changes) ORDER BY total, lsn LIMIT 80;
WITH rows AS (SELECT after AS r FROM changes) SELECT max(r.total), sum(r.total) FROM rows;
SELECT max(total), sum(total) FROM (SELECT after.total AS total FROM changes UNION ALL SELECT before.total FROM changes);
SELECT sum(coalesce(after.total, 0) - coalesce(before.total, 0)) FROM changes;
SELECT sum(CASE WHEN op = 'd' THEN -before.total ELSE after.total END) FROM changes;
SELECT max(coalesce(after.total, before.total)), max(CASE WHEN op = 'c' THEN after.quantity END) FROM changes;
SELECT source.lsn, greatest(after.total, before.total) + 0, least(after.quantity, 10) + 0 FROM changes;
SELECT source.lsn, sum(after.total) OVER (PARTITION BY after.id ORDER BY ts), rank() OVER (ORDER BY after.total) FROM changes;
SELECT source.lsn, after.total - lag(after.total) OVER (ORDER BY source.lsn) FROM changes;
SELECT c.source.lsn, b.id FROM changes c JOIN bookings b ON c.after.quantity = b."order";
SELECT event.sequence FROM logs WHERE http.status >= 400;
SELECT CASE http.status WHEN 200 THEN 'ok' WHEN 404 THEN 'missing' END, count(*) FROM logs GROUP BY 1;
SELECT span_id, end_ns - start_ns FROM spans;
SELECT min(end_ns), max(end_ns) FROM spans;
SELECT span_id FROM spans WHERE end_ns > start_ns + 2500000000;
SELECT count(*) FROM spans WHERE end_ns + 1 > end_ns;

-- Whole numbers, and later fractions
SELECT sum(after.weight), avg(after.weight), max(after.weight), count(DISTINCT after.weight) FROM changes;
SELECT after.weight, after.weight / 2, count(*) FROM changes GROUP BY 1 ORDER BY 1;

-- Numbers and "n/a"
SELECT sum(http.bytes) FROM logs;
--> refused: (?=.*n/a)(?=.*partition \d+, offset \d+)(?=.*TRY_CAST)
SELECT host.name, max(http.bytes) FROM logs GROUP BY 1;
--> refused: (?=.*n/a)(?=.*partition \d+, offset \d+)(?=.*TRY_CAST)
SELECT http.bytes * 8 AS bits FROM logs ORDER BY bits;
--> refused: (?=.*n/a)(?=.*partition \d+, offset \d+)(?=.*TRY_CAST)
SELECT avg(CAST(http.bytes AS BIGINT)) FROM logs;
--> refused: (?=.*n/a)(?=.*TRY_CAST)
SELECT sum(TRY_CAST(http.bytes AS BIGINT)), avg(TRY_CAST(http.bytes AS DOUBLE)) FROM logs;
SELECT sum(http.bytes) FROM logs WHERE event.sequence < 160;
SELECT sum(http.bytes), max(http.bytes) FROM logs WHERE http.bytes >= 0;
SELECT sum(CASE WHEN http.bytes > 0 THEN http.bytes + 1 END) FROM logs;
SELECT event.sequence FROM logs WHERE http.bytes = 512;
SELECT event.sequence FROM logs WHERE http.bytes < 600;
SELECT event.sequence FROM logs WHERE NOT http.bytes < 600;
SELECT event.sequence FROM logs WHERE http.bytes IN (0, 512);
SELECT event.sequence FROM logs WHERE http.bytes <> 512;
--> duckdb: SELECT event.sequence FROM logs WHERE http.bytes IS DISTINCT FROM 512
--> dialect: does not match
SELECT event.sequence FROM logs ORDER BY http.bytes, 1;

-- Strings that only look like numbers
SELECT min(after.zip), max(after.zip) FROM changes;
SELECT id FROM github ORDER BY id;
SELECT sum(id) FROM github;
--> duckdb: SELECT sum(CAST(id AS BIGINT)) FROM github
--> dialect: spell numbers
SELECT sum(message) FROM logs;
--> refused: (?=.*partition \d+, offset \d+)(?=.*TRY_CAST)

-- An object or a string
SELECT event.sequence, user.name, user.id FROM logs;
SELECT l.user.name, count(*), sum(l.user.id), max(l.user.id) FROM logs l GROUP BY 1;
SELECT event.sequence FROM logs WHERE user.name = 'ada';
SELECT event.sequence FROM logs WHERE user.name IS NULL;
SELECT event.sequence FROM logs WHERE user.id > 9 ORDER BY user.id, 1;
SELECT who.name FROM (SELECT l.user AS who FROM logs l);
SELECT l.event.sequence, g.id FROM logs l JOIN github g ON l.user.id = g.actor.id AND l.user.name = g.actor.login;

-- A list or a string
SELECT tag, count(*) FROM (SELECT unnest(tags) AS tag FROM logs) GROUP BY tag;
SELECT event.sequence, tags[1], tags[2], tags[-1] FROM logs;
SELECT event.sequence FROM logs WHERE array_has(tags, 'größe');
SELECT event.sequence FROM logs WHERE NOT array_has_any(tags, ['prod', 'eu']);
SELECT event.sequence FROM logs WHERE 'canary' = ANY(tags);
SELECT event.sequence, array_length(tags), array_sort(tags) FROM logs;
