/* SQLite's parser and its virtual machine. */
#include <sqlite3.h>
#include <stdio.h>

static int print_row(void *unused, int count, char **values, char **names) {
    for (int column = 0; column < count; column++) printf("%s=%s\n", names[column], values[column]);
    return unused != 0;
}

int main(void) {
    sqlite3 *database;
    const char *script = "create table t(n integer primary key, word text);"
                         "insert into t(word) values ('plum'), ('fig'), ('pear');"
                         "select upper(word) w, printf('%5.1f', n * 1.5) x from t where word like 'p%' order by w";
    return sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print_row, 0, 0);
}
