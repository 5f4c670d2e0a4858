package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"
)

// A tally holds acknowledgements, errors and latencies.
type tally struct {
	sync.Mutex
	latencies                []time.Duration
	acknowledged, measured   int64
	errs                     []error
	since, lastAck, lastSent time.Time
	longestGap               time.Duration
}

func (t *tally) note(sent time.Time, records int64) {
	t.Lock()
	defer t.Unlock()
	now := time.Now()
	t.latencies = append(t.latencies, now.Sub(sent))
	t.acknowledged += records
	t.measured += records
	if !t.lastAck.IsZero() {
		t.longestGap = max(t.longestGap, now.Sub(t.lastAck))
	}
	t.lastAck = now
	if sent.After(t.lastSent) {
		t.lastSent = sent
	}
}

func (t *tally) fail(err error) {
	t.Lock()
	defer t.Unlock()
	t.errs = append(t.errs, err)
}

func (t *tally) restart() {
	t.Lock()
	defer t.Unlock()
	t.since, t.latencies, t.measured, t.longestGap = time.Now(), t.latencies[:0], 0, 0
}

// awaitFreshAck waits until a request that is sent from now on is acknowledged.
func (t *tally) awaitFreshAck() error {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(5 * time.Millisecond) {
		t.Lock()
		fresh, err := t.lastSent.After(began), t.failure()
		t.Unlock()
		if fresh || err != nil {
			return err
		}
	}
	return errors.New("no write is acknowledged")
}

func (t *tally) failure() error {
	if len(t.errs) == 0 {
		return nil
	}
	return fmt.Errorf("%d requests failed, the first with: %w", len(t.errs), t.errs[0])
}

func (t *tally) figures() (figures, error) {
	t.Lock()
	defer t.Unlock()
	if err := t.failure(); err != nil {
		return nil, err
	}
	if t.measured == 0 {
		return nil, errors.New("nothing was acknowledged while measuring")
	}
	slices.Sort(t.latencies)
	quantile := func(share float64) float64 {
		return t.latencies[int(math.Ceil(share*float64(len(t.latencies))))-1].Seconds() * 1e3
	}
	return figures{
		"records_per_second": float64(t.measured) / t.lastAck.Sub(t.since).Seconds(),
		"p50_ms":             quantile(0.5),
		"p99_ms":             quantile(0.99),
		"gap_ms":             t.longestGap.Seconds() * 1e3,
		"verified":           t.acknowledged,
		"errors":             len(t.errs),
	}, nil
}
