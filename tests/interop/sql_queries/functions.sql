-- Conditionals
SELECT source.lsn, CASE op WHEN 'c' THEN 1 WHEN 'd' THEN -1 END, CASE WHEN after.gift THEN 'gift' WHEN NOT after.gift THEN 'own' ELSE '?' END FROM changes;
SELECT span_id, CASE WHEN retries > 0 THEN 12.0 / retries ELSE 0 END, 12.0 / nullif(retries, 0) FROM spans;
SELECT source.lsn, coalesce(after.customer, before.customer, 'nobody'), ifnull(after.discount, 0), greatest(after.discount, before.discount) FROM changes;
SELECT source.lsn, coalesce(after.note, 'none'), upper(transaction) FROM changes;

-- Structs and lists
SELECT source.lsn, nullif(after, before).id FROM changes;
SELECT source.lsn, coalesce(after, before).status FROM changes;
SELECT source.lsn, (CASE WHEN op = 'u' THEN after END).id FROM changes;
SELECT source.lsn FROM changes WHERE before = after;
SELECT source.lsn FROM changes WHERE before IS DISTINCT FROM after;
SELECT id, {'who': actor.login, 'n': payload.size}, [actor.id, payload.size] FROM github;
SELECT id, data.items[1].sku, data.items[-1].count, data.items[9] FROM bookings;
SELECT span_id, array_length(buckets), buckets[1], buckets[2:3], array_position(buckets, 3) FROM spans;
SELECT span_id, array_sort(buckets), array_sort(array_distinct(buckets)), array_reverse(buckets) FROM spans;
SELECT span_id, array_append(buckets, 9), array_concat(buckets, [1]), array_has_all(buckets, [1, 2]) FROM spans WHERE buckets IS NOT NULL;
SELECT id, array_to_string(payload.issue.labels, '|') FROM github WHERE array_length(payload.issue.labels) > 0;

-- Strings
SELECT DISTINCT subject, upper(subject), lower(subject), length(subject), reverse(subject), ascii(subject) FROM bookings;
SELECT DISTINCT message, trim(message), ltrim(message), rtrim(message), char_length(message), bit_length(message) FROM logs;
SELECT DISTINCT substr(message, 2, 5), substring(message FROM 3), left(message, 3), right(message, 2), left(message, -1) FROM logs;
SELECT DISTINCT lpad(subject, 6, '*'), rpad(subject, 3, '.'), repeat(subject, 2), translate(subject, 'aé', 'AE') FROM bookings;
SELECT DISTINCT replace(url.path, '/', '.'), split_part(url.path, '/', 2), split_part(url.path, '/', -1), string_to_array(url.path, '/') FROM logs;
SELECT DISTINCT message, strpos(message, '😀'), position('o' IN message), starts_with(message, 'a_'), ends_with(message, ' '), contains(message, '%') FROM logs;
SELECT id, subject || '@' || source, concat(subject, '#', "order"), concat_ws('/', subject, source) FROM bookings;
SELECT DISTINCT levenshtein(name, 'publisher'), chr(64 + CAST(kind AS INT)) FROM spans;
SELECT DISTINCT regexp_replace(url.path, '[0-9]+', ':id'), regexp_replace(url.path, '/(\w)', '\1-', 'g') FROM logs;
SELECT event.sequence FROM logs WHERE regexp_like(url.path, 'api/\w+/\d$');
--> duckdb: SELECT event.sequence FROM logs WHERE regexp_matches(url.path, 'api/\w+/\d$')
--> dialect: names of functions
SELECT event.sequence FROM logs WHERE url.path ~ '^/api/.*$';

-- Numbers
SELECT id, "order" + "offset" * 2, "order" - 100, ("order" - 30) % 7, "order" / 8.0 FROM bookings;
SELECT id, ("order" - 30) / 7 FROM bookings;
--> duckdb: SELECT id, ("order" - 30) // 7 FROM bookings
--> dialect: integer division
SELECT id, abs(data.amount), ceil(data.amount), floor(data.amount), round(data.amount), round(data.amount, 1), trunc(data.amount) FROM bookings;
SELECT id, sqrt("order"), ln("order"), log10("order"), log2("order"), exp("end"), power("order", 0.5), cbrt("order") FROM bookings;
SELECT id, sin(data.amount), atan2(data.amount, "order"), degrees("end"), pi() * "end", gcd("order", 12), lcm("order", 4) FROM bookings;
SELECT span_id, span_id & 255, retries | 8, kind << 4, start_ns >> 20, start_ns % 1000 FROM spans;
SELECT id, CAST("order" AS VARCHAR), CAST(data.amount AS DECIMAL(10,2)) * 3, CAST("end" AS BOOLEAN), TRY_CAST(subject AS INT) FROM bookings;
SELECT sum(CAST(data.amount AS DECIMAL(12,2))), sum(CAST(data.amount > 100 AS INT)) FROM bookings;
SELECT id, CAST(data.amount AS BIGINT) FROM bookings;
--> duckdb: SELECT id, CAST(trunc(data.amount) AS BIGINT) FROM bookings
--> dialect: truncates
SELECT max(CAST(span_id AS INT)) FROM spans;
--> refused: cast
SELECT sum("order" / "end") FROM bookings;
--> refused: zero

-- JSON
SELECT id, detail ->> 'plan', detail -> 'plan', detail -> 'seats', detail ->> 'geo', detail ->> 'nothing' FROM bookings;
SELECT id, detail -> 'seats' ->> 0, detail -> 'geo' -> 'z', detail ->> '$.seats[1]', detail -> '$.geo.z' FROM bookings;
SELECT id FROM bookings WHERE (detail ->> 'plan') = 'pro' AND CAST(detail ->> '$.seats[0]' AS INT) > 4;
SELECT id FROM bookings WHERE "end" = 1 AND detail ->> 'plan' = 'pro' OR 'x' || detail ->> 'plan' = 'xfree';
--> duckdb: SELECT id FROM bookings WHERE "end" = 1 AND (detail ->> 'plan') = 'pro' OR 'x' || (detail ->> 'plan') = 'xfree'
--> dialect: `->>`
SELECT detail ->> 'plan' AS plan, count(*) FROM bookings GROUP BY plan ORDER BY plan;
SELECT id, data ->> '$.user.name', data -> 'user' ->> 'group', data.items -> 0 ->> 'sku', data ->> '$.items[1].count' FROM bookings;
SELECT span_id, buckets ->> 0, buckets -> 1, resource ->> 'service.name' FROM spans;
SELECT event.sequence, l.user ->> 'name', l.user -> 'id' FROM logs l;
SELECT id, get_json_object(detail, '$.plan'), get_json_object(detail, '$.seats'), get_json_object(detail, '$.no') FROM bookings;
--> duckdb: SELECT id, detail ->> '$.plan', detail ->> '$.seats', detail ->> '$.no' FROM bookings
--> dialect: `get_json_object`
SELECT id, to_json(actor), to_json(payload.issue.labels), to_json(org), to_json(actor.login) FROM github;
SELECT id, to_json(data.items), to_json(data.user) ->> 'name' FROM bookings;

-- Hashes
SELECT DISTINCT message, md5(message) FROM logs;
SELECT DISTINCT subject, sha256(subject), md5(subject || source) FROM bookings;
SELECT DISTINCT subject, sha2(subject, 256) FROM bookings;
--> duckdb: SELECT DISTINCT subject, sha256(subject) FROM bookings
--> dialect: `sha2`

-- Mistakes
SELECT mesage FROM logs;
--> refused: did you mean "message"
SELECT actor.logn FROM github;
--> refused: logn
SELECT id, count(*) FROM github;
--> refused: GROUP BY
SELECT id FROM bookings JOIN github ON true;
--> refused: ambiguous
SELECT id FROM bookings END WHERE id = 'ce-0001';
--> refused: END
SELECT sum(actor) FROM github;
--> refused: sum
SELECT avg(buckets) FROM spans;
--> refused: avg
SELECT round(data.amount, 'a') FROM bookings;
--> refused: round|'a'|"a"
SELECT kind BETWEEN true AND false FROM spans;
--> refused: boolean
