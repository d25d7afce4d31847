package sqlite

import (
	"context"
	"database/sql"
	"errors"
)

// prepare returns the statement for query, or nil if the transaction has failed.
func (w *writer) prepare(query string) *sql.Stmt {
	if w.err == nil && w.statements[query] == nil {
		w.statements[query], w.err = w.conn.PrepareContext(context.Background(), query)
	}
	if w.err != nil {
		return nil
	}
	return w.statements[query]
}

// exec runs a statement, and reports whether it changed a row. Like query, it
// does nothing after a failure, which transact then reports.
func (w *writer) exec(query string, args ...any) bool {
	stmt := w.prepare(query)
	if stmt == nil {
		return false
	}
	var result sql.Result
	if result, w.err = stmt.Exec(args...); w.err != nil {
		return false
	}
	n, _ := result.RowsAffected()
	w.changed = w.changed || n > 0
	return n > 0
}

// query runs a statement, and calls scan for each row.
func (w *writer) query(scan func(*sql.Rows) error, query string, args ...any) {
	stmt := w.prepare(query)
	if stmt == nil {
		return
	}
	var rows *sql.Rows
	if rows, w.err = stmt.Query(args...); w.err != nil {
		return
	}
	for w.err == nil && rows.Next() {
		w.err = scan(rows)
	}
	w.err = errors.Join(w.err, rows.Err(), rows.Close())
}

// column runs a statement whose rows have one value each.
func column[T string | int64](w *writer, query string, args ...any) (values []T) {
	w.query(func(rows *sql.Rows) error {
		values = append(values, *new(T))
		return rows.Scan(&values[len(values)-1])
	}, query, args...)
	return values
}

func (w *writer) pragma(name string) (value int64) {
	w.query(func(rows *sql.Rows) error { return rows.Scan(&value) }, "PRAGMA "+name)
	return value
}

// command is exec for statements that take effect as they are compiled.
func (w *writer) command(statements string) {
	if w.err == nil {
		_, w.err = w.conn.ExecContext(context.Background(), statements)
	}
}
