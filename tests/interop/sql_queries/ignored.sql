-- DataFusion parses these clauses and then ignores them, so weir must refuse them.
SELECT id FROM bookings PREWHERE "end" = 1;
--> refused: PREWHERE
SELECT span_id FROM spans START WITH parent_id IS NULL CONNECT BY PRIOR span_id = parent_id;
--> refused: CONNECT BY|START WITH
SELECT id FROM bookings PARTITION (p1);
--> refused: PARTITION
SELECT id FROM bookings WITH ORDINALITY;
--> refused: ORDINALITY
SELECT id FROM bookings TABLESAMPLE (10 PERCENT);
--> refused: TABLESAMPLE
SELECT * ILIKE 'i%' FROM bookings;
--> refused: ILIKE
SELECT id FROM bookings SETTINGS limit = 1;
--> refused: SETTINGS
SELECT id FROM bookings FORMAT CSV;
--> refused: FORMAT
SELECT kind, count(*) FROM spans GROUP BY kind WITH TOTALS;
--> refused: TOTALS
SELECT abs(kind) FILTER (WHERE sampled) FROM spans;
--> refused: FILTER
SELECT abs(kind) OVER () FROM spans;
--> refused: OVER|window
SELECT upper(DISTINCT name) FROM spans;
--> refused: DISTINCT
SELECT sum(0.5)(kind) FROM spans;
--> refused: sum|param
SELECT sum(kind) OVER (nowhere) FROM spans;
--> refused: nowhere|window
SELECT FROM spans;
--> refused: select|column
