package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/rebound/rebound/queue"
)

// countedRows is how many entries one read covers. A longer one would keep the log
// from being emptied, and sort more in memory.
const countedRows = 10_000

// Count implements [queue.Counter]. It reads no request, and holds up no writer.
func (s *Store) Count(ctx context.Context) (queue.Stats, error) {
	stats := queue.Stats{}
	for from := int64(0); ; from += countedRows {
		var next sql.NullInt64
		err := s.db.QueryRowContext(ctx, `SELECT min(seq) FROM entries WHERE seq >= ?`, from).Scan(&next)
		if err == nil && !next.Valid {
			return stats, nil
		}
		if from = next.Int64; err == nil {
			err = s.countPage(ctx, stats, from)
		}
		if err != nil {
			return nil, explain(s.path, err)
		}
	}
}

func (s *Store) countPage(ctx context.Context, stats queue.Stats, from int64) error {
	rows, err := s.db.QueryContext(ctx, `
		SELECT host, count(due), count(*) - count(due), min(added) FILTER (WHERE due IS NOT NULL)
		FROM entries WHERE seq >= ? AND seq < ? GROUP BY host`, from, from+countedRows)
	if err != nil {
		return err
	}
	defer rows.Close() //nolint:errcheck // Nothing was written.
	for rows.Next() {
		var host string
		var page queue.HostStats
		var oldest sql.NullInt64
		if err := rows.Scan(&host, &page.Pending, &page.Dead, &oldest); err != nil {
			return err
		}
		if oldest.Valid {
			page.Oldest = time.UnixMicro(oldest.Int64)
		}
		stats[host] = stats[host].Plus(page)
	}
	return rows.Err()
}
