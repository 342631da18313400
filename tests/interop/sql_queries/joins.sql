SELECT c.span_id, p.name FROM spans c JOIN spans p ON c.parent_id = p.span_id;
SELECT c.span_id, p.status.code, p.resource."service.name" FROM spans c LEFT JOIN spans p ON c.parent_id = p.span_id AND p.kind = 1;
SELECT p.span_id FROM spans c RIGHT JOIN spans p ON c.parent_id = p.span_id WHERE c.span_id IS NULL;
SELECT b.id, c.source.lsn FROM bookings b FULL JOIN changes c ON b."order" = c.after.id AND b.subject = c.after.customer;
SELECT b.source, count(*), sum(c.after.weight) FROM bookings b JOIN changes c ON b."order" = c.after.id WHERE c.op = 'c' GROUP BY 1;
SELECT b.id, count(c.op) FROM bookings b LEFT JOIN changes c ON b."order" = c.after.id AND c.op = 'u' GROUP BY b.id;
SELECT count(*) FROM bookings b, github g WHERE b.subject = g.actor.login AND g.public;
SELECT count(*) FROM bookings a JOIN bookings b ON a.subject IS NOT DISTINCT FROM b.subject;
SELECT count(*) FROM changes c JOIN bookings b ON c.after.weight = b."order";
SELECT count(*) FROM spans a JOIN spans b ON a.retries > b.retries + 5;
SELECT count(*) FROM github a JOIN github b ON a.actor = b.actor;
SELECT kafka_offset, l.message, s.name FROM logs l JOIN spans s USING (kafka_partition, kafka_offset);
SELECT k.kind, o.op FROM (SELECT DISTINCT kind FROM spans) k CROSS JOIN (SELECT DISTINCT op FROM changes) o;
SELECT v.label, count(*) FROM changes JOIN (VALUES ('c', 'create'), ('d', 'delete')) v(op, label) ON changes.op = v.op GROUP BY 1;
SELECT g.type, count(*) FROM github g JOIN bookings b ON g.actor.id = b."order" JOIN spans s ON s.retries = b."offset" AND s.kind = b."end" GROUP BY 1;
SELECT a.id, b.id FROM bookings a JOIN bookings b ON a."order" = b."offset" WHERE a.id LIKE 'ce-00%' AND b.id LIKE 'ce-02%';

-- Subqueries
SELECT id FROM bookings WHERE "order" IN (SELECT after.id FROM changes WHERE op = 'c');
SELECT id FROM bookings WHERE "order" NOT IN (SELECT after.id FROM changes WHERE op = 'c');
SELECT count(*) FROM bookings WHERE "order" NOT IN (SELECT after.id FROM changes);
SELECT span_id FROM spans WHERE retries NOT IN (SELECT "end" FROM bookings);
SELECT span_id FROM spans p WHERE EXISTS (SELECT 1 FROM spans c WHERE c.parent_id = p.span_id AND c.kind > p.kind);
SELECT span_id FROM spans p WHERE NOT EXISTS (SELECT 1 FROM spans c WHERE c.parent_id = p.span_id) OR kind = 1;
SELECT span_id, (SELECT count(*) FROM spans c WHERE c.parent_id = p.span_id) AS children FROM spans p;
SELECT span_id FROM spans a WHERE retries > (SELECT avg(retries) FROM spans b WHERE b.name = a.name);
SELECT id, data.amount - (SELECT min(data.amount) FROM bookings) FROM bookings;
SELECT id FROM bookings WHERE "offset" > ALL (SELECT kind FROM spans);
SELECT id FROM bookings WHERE "offset" < ANY (SELECT retries FROM spans);
SELECT source FROM bookings GROUP BY source HAVING count(*) >= (SELECT count(*) FROM spans WHERE kind = 1) - 20;
SELECT n + 1 FROM (SELECT kind, count(*) FROM spans GROUP BY kind) AS t(k, n) WHERE k < 3;
SELECT (SELECT id FROM bookings);
--> refused: more than one row

-- Common table expressions
WITH paid AS (SELECT after.id AS id, count(*) AS n FROM changes WHERE after.status = 'paid' GROUP BY 1)
  SELECT a.id, b.id FROM paid a JOIN paid b ON a.n = b.n AND a.id < b.id;
WITH c AS (SELECT * FROM changes)
  SELECT (SELECT count(*) FROM c WHERE op = 'c') AS created, (SELECT count(*) FROM c WHERE op = 'd') AS deleted;
WITH logs AS (SELECT host.name AS host FROM logs WHERE "log.level" = 'warn') SELECT host, count(*) FROM logs GROUP BY host;
WITH top AS (SELECT id, "order" FROM bookings ORDER BY id DESC LIMIT 50) SELECT id FROM top WHERE "order" < 30;
WITH RECURSIVE tree AS (
    SELECT span_id, 0 AS depth FROM spans WHERE parent_id IS NULL
    UNION ALL SELECT s.span_id, depth + 1 FROM spans s JOIN tree t ON s.parent_id = t.span_id)
  SELECT span_id, depth FROM tree;

-- Set operations
SELECT subject FROM bookings UNION SELECT org.login FROM github;
SELECT after.id FROM changes UNION ALL SELECT "order" FROM bookings ORDER BY 1 LIMIT 50;
SELECT after.weight FROM changes UNION SELECT kind FROM spans;
SELECT retries FROM spans INTERSECT SELECT after.discount FROM changes;
SELECT "order" FROM bookings EXCEPT SELECT after.id FROM changes;
SELECT after.id, after.status FROM changes EXCEPT SELECT before.id, before.status FROM changes;
SELECT kind AS a, name AS b FROM spans UNION BY NAME SELECT type AS b, "end" AS a FROM bookings;
(SELECT id FROM bookings ORDER BY id LIMIT 3) UNION ALL (SELECT id FROM github ORDER BY id DESC LIMIT 3);
SELECT kind FROM spans INTERSECT ALL SELECT "end" FROM bookings;
--> refused: INTERSECT ALL
--> dialect: `INTERSECT ALL`
SELECT kind FROM spans EXCEPT ALL SELECT "end" FROM bookings;
--> refused: EXCEPT ALL
--> dialect: `EXCEPT ALL`

-- unnest
SELECT span_id, unnest(buckets) FROM spans;
SELECT item.sku, sum(item.count) FROM (SELECT unnest(data.items) AS item FROM bookings) GROUP BY 1;
SELECT c.author.name, count(DISTINCT id) FROM (SELECT id, unnest(payload.commits) AS c FROM github) GROUP BY 1;
SELECT span_id FROM (SELECT span_id, unnest(attributes) AS a FROM spans) WHERE a.key = 'rows' AND a.value.int > 2;
SELECT count(*) FROM (SELECT unnest(payload.issue.labels) FROM github);
SELECT unnest(status) FROM spans;
SELECT span_id, b FROM spans, unnest(buckets) AS u(b);
--> or refused
