-- Whole tables
SELECT * EXCLUDE (kafka_key) FROM changes;
--> spelled
SELECT * EXCLUDE (kafka_key) FROM bookings;
--> spelled
SELECT "@timestamp", "log.level", message, event, host, url, http, user, tags, error FROM logs;
--> spelled
SELECT * EXCLUDE (kafka_key) FROM spans;
--> spelled
SELECT id, type, actor, repo, payload, public, created_at, org FROM github;
--> spelled

-- Conditions that an index serves
SELECT source.lsn FROM changes WHERE op = 'd';
--> narrowed
SELECT source.lsn FROM changes WHERE after.id IN (3, 7, 11);
--> narrowed
SELECT op FROM changes WHERE source.lsn = 9007199254741093;
--> narrowed
SELECT source.lsn FROM changes WHERE after.weight BETWEEN 9.5 AND 12;
--> narrowed
SELECT source.lsn FROM changes WHERE after.zip = '01067' AND op <> 'c';
--> narrowed
SELECT source.lsn FROM changes WHERE upper(after.customer) = 'CHLOÉ';
--> narrowed
SELECT source.lsn FROM changes WHERE after.customer = 'Дмитрий';
--> narrowed
SELECT id FROM bookings WHERE id LIKE 'ce-01%';
--> narrowed
SELECT id FROM bookings WHERE id > 'ce-0230' OR "order" = 7;
--> narrowed
SELECT id FROM bookings WHERE round(data.amount / 100) = 2;
--> narrowed
SELECT id FROM bookings WHERE data.user.name = 'o''neil';
--> narrowed
SELECT event.sequence FROM logs WHERE "log.level" = 'error';
--> narrowed
SELECT event.sequence FROM logs WHERE split_part(url.path, '/', 3) = 'users';
--> narrowed
SELECT name FROM spans WHERE span_id >= 9223372036854775800;
--> narrowed
SELECT span_id FROM spans WHERE start_ns < 1690600000000000001;
--> narrowed
SELECT span_id FROM spans WHERE array_has(buckets, 3);
--> narrowed
SELECT span_id FROM spans WHERE resource."service.name" = 'auth';
--> narrowed
SELECT id FROM github WHERE lower(repo.name) = 'zed/zed';
--> narrowed
SELECT id FROM github WHERE payload.issue.user.login IN ('ada', '李雷');
--> narrowed
SELECT id FROM github WHERE array_has(payload.issue.labels, 'help wanted');
--> narrowed
SELECT id FROM github WHERE CAST(created_at AS DATE) = DATE '2023-07-30';
--> narrowed

-- Other conditions
SELECT id FROM bookings WHERE floor(data.amount / 100) = 2;
SELECT source.lsn FROM changes WHERE after.weight = 7 OR after.weight > 28.25;
SELECT source.lsn FROM changes WHERE after.id < 3.5 OR before.id >= 39;
SELECT source.lsn FROM changes WHERE after.discount NOT IN (1, 2);
SELECT count(*) FROM changes WHERE after.discount NOT IN (1, NULL);
SELECT source.lsn FROM changes WHERE NOT (after.discount > 1 AND after.gift);
SELECT source.lsn FROM changes WHERE after.gift IS NOT TRUE AND before.gift IS NOT NULL;
SELECT source.lsn FROM changes WHERE before IS NULL OR after IS NULL;
SELECT source.lsn FROM changes WHERE before.status IS DISTINCT FROM after.status AND op = 'u';
SELECT source.lsn FROM changes WHERE op = 'd' OR before.discount IS NOT DISTINCT FROM after.discount AND op = 'u';
SELECT source.lsn FROM changes WHERE before.status <> after.status;
SELECT count(*), count(transaction), count(after.note) FROM changes WHERE transaction IS NULL AND after.note IS NULL;
SELECT source.lsn FROM changes WHERE after.zip < '2' AND after.zip NOT BETWEEN '0' AND '1';
SELECT id FROM bookings WHERE subject ILIKE 'b%' OR subject LIKE '_hlo_';
SELECT id FROM bookings WHERE subject NOT LIKE '%o%';
SELECT id FROM bookings WHERE subject > 'z';
SELECT id FROM bookings WHERE (source, "end") IN (('/eu/web', 1), ('/us/web', 2));
SELECT event.sequence FROM logs WHERE message = '';
SELECT event.sequence FROM logs WHERE message LIKE '%\%%' ESCAPE '\';
SELECT event.sequence, error.type FROM logs WHERE error.code >= 1;
SELECT count(*) FROM logs WHERE error IS NULL;
SELECT span_id FROM spans WHERE retries NOT BETWEEN 2 AND 6 OR NOT sampled;
SELECT span_id FROM spans WHERE status IS NOT NULL AND status.message IS NULL;
SELECT id FROM github WHERE NOT public AND org.login IS NULL;
SELECT id FROM github WHERE public = false;
SELECT id FROM github WHERE id >= '9999999990';
SELECT id FROM github WHERE CAST(id AS BIGINT) >= 9999999990;
SELECT id FROM github WHERE id = 10000000003;

-- The record's own columns
SELECT kafka_partition, count(*), min(kafka_offset), max(kafka_offset) FROM logs GROUP BY 1;
SELECT id FROM bookings WHERE kafka_partition = 1 AND kafka_offset BETWEEN 30 AND 60;
SELECT id FROM bookings WHERE kafka_partition <> 0 AND (kafka_offset < 3 OR kafka_offset > 76.5);
SELECT id, kafka_timestamp FROM github WHERE kafka_timestamp >= '2023-07-30T12:00:00+02:00' AND kafka_timestamp < TIMESTAMP '2023-07-31 09:00:00';
SELECT count(*) FROM spans WHERE kafka_timestamp = start;
SELECT id FROM github WHERE ROWTIME > '2023-07-31T00:00:00' AND ROWPARTITION = 2;
--> duckdb: SELECT id FROM github WHERE kafka_timestamp > '2023-07-31T00:00:00' AND kafka_partition = 2
--> dialect: `ROWTIME`

-- Names
SELECT count(*), end FROM bookings GROUP BY end;
--> duckdb: SELECT count(*), "end" FROM bookings GROUP BY "end"
--> or refused
SELECT id, offset, order FROM bookings WHERE offset > 7;
--> duckdb: SELECT id, "offset", "order" FROM bookings WHERE "offset" > 7
--> or refused
SELECT "end", "offset", sum("order") FROM bookings GROUP BY "end", "offset";
SELECT b.end, b.offset, b.order, b.data.user.group FROM bookings b;
SELECT source.table, count(*) FROM changes GROUP BY source.table;
SELECT data.user.name, count(*) FROM bookings GROUP BY data.user.name;
SELECT payload.issue.user.login, sum(payload.issue.reactions."+1") FROM github GROUP BY 1;
SELECT g.payload.issue.user.login FROM github g WHERE g.payload.issue.reactions['-1'] = 1;
SELECT ACTOR.Login, Repo.NAME FROM GitHub WHERE Type = 'WatchEvent';
SELECT host."os.family", count(*) FROM logs GROUP BY 1;
SELECT log.level, host.os.family, count(*) FROM logs WHERE log.level <> 'info' GROUP BY 1, 2;
--> duckdb: SELECT "log.level", host."os.family", count(*) FROM logs WHERE "log.level" <> 'info' GROUP BY 1, 2
--> dialect: names that hold dots

-- Parameters
SELECT source.lsn FROM changes WHERE op = ? AND after.id < ?;
--> params: ["u", 9]
--> narrowed
SELECT id FROM bookings WHERE subject = $2 OR data.amount > $1 OR data.user.name = $2;
--> params: [450.25, "o'neil"]
SELECT name FROM spans WHERE span_id = $id OR sampled = $sampled;
--> params: {"id": 9223372036854775806, "sampled": false}
SELECT id FROM bookings WHERE time >= $since ORDER BY id LIMIT $n;
--> params: {"since": "2023-07-30T12:00:00+02:00", "n": 5}
SELECT count(*) FROM logs WHERE message = ? OR message = ?;
--> params: ["' OR 1 = 1 --", null]
SELECT event.sequence, '?', ':n' FROM logs WHERE http.status = :n;
--> params: {"n": 404}
--> duckdb: SELECT event.sequence, '?', ':n' FROM logs WHERE http.status = $n
--> dialect: `:name`
SELECT id FROM bookings WHERE id = ? AND source = ?;
--> params: ["ce-0001"]
--> refused: param
