package flow

import "time"

const (
	// backupShare bounds the backups, as a share of the answers.
	backupShare = 0.1

	// backupsOnTrust are sent before any has won.
	backupsOnTrust = 10

	leastBackupDelay = 100 * time.Millisecond

	// LongSilence is the time after which a caller who hangs up has probably run out of it.
	LongSilence = time.Second
)

// backups decides on copies of attempts that seem to hang. A timeout would be
// simpler, but would break long polls and slow model calls.
type backups struct {
	wanted    bool    // a call has run out of time with no answer
	trust     float64 // a backup costs one, and earns two if it wins
	allowance float64 // by backupShare

	latency time.Duration // of recent answers, those to strangers too
}

func newBackups() backups { return backups{trust: backupsOnTrust} }

func (b *backups) hung() {
	b.wanted = true
	b.trust = max(b.trust, min(b.trust+sampled, 1))
}

func (b *backups) answered(took time.Duration) {
	b.allowance, b.latency = min(b.allowance+backupShare, 10*backupsOnTrust), smoothed(b.latency, took)
}

// delay is far longer than answers take, but leaves the copy time for one.
func (b *backups) delay(l *lane) time.Duration {
	latency := b.latency
	if !b.wanted || b.trust < 1 || latency == 0 {
		return 0
	}
	delay := max(8*latency, leastBackupDelay)
	if l.window.timeout > 0 {
		delay = max(min(delay, l.window.timeout/2), 2*latency)
	}
	return delay
}

// StartBackup reports whether to send a copy of the attempt under way, now that it
// has been silent for [Turn.Backup]. It may be called from any goroutine, before Done.
func (c *Call) StartBackup() bool {
	f := c.flights[1]
	if f == nil || !c.MayCopy() {
		return false
	}
	l := f.lane
	l.entry.Lock()
	defer l.entry.Unlock()
	b := &l.backups
	if b.trust < 1 || b.allowance < 1 {
		return false
	}
	b.trust--
	b.allowance--
	return true
}

// BackupEnded follows each true from StartBackup, and comes before Done.
func (c *Call) BackupEnded(sent, won bool) {
	f := c.flights[1]
	l := f.lane
	l.entry.Lock()
	defer l.entry.Unlock()
	switch b := &l.backups; {
	case !sent:
		b.trust++
		b.allowance++
	case won:
		b.trust = min(b.trust+2, 10*backupsOnTrust)
		l.keepUntil = max(l.keepUntil, l.now()+10*memory) // or each lull would cost a deadline's worth of hangs
		f.sent = l.now() - b.latency                      // its time says nothing of how long answers take
	}
}
