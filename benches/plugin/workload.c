/* Inserts, indexes, joins and sorts in an in-memory database. Prints the answers, so that builds can be compared. */
#include <stdio.h>

#include "sqlite3.h"

static const char script[] =
    "CREATE TABLE t(id INTEGER PRIMARY KEY, bucket INTEGER, label TEXT);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 400000)"
    "  INSERT INTO t SELECT i, i * 7919 % 100003, printf('row %x', i * 2654435761 % 1000003) FROM n;"
    "CREATE INDEX by_bucket ON t(bucket);"
    "SELECT sum(length(b.label)) FROM t a JOIN t b ON b.bucket = a.id;"
    "SELECT count(DISTINCT label) FROM t WHERE label LIKE '%a%';";

static int print_row(void *context, int columns, char **values, char **names) {
    (void)context, (void)columns, (void)names;
    return puts(values[0]) < 0;
}

int main(void) {
    sqlite3 *database;
    return sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print_row, NULL, NULL);
}
