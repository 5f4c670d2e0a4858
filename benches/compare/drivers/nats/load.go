package main

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
)

const poolBytes = 8 << 20

// Payloads are random values, made ahead so that sending one costs nothing.
type payloads struct {
	pool []byte
	size int64
}

func (p payloads) get(index int64) []byte {
	start := index % (poolBytes / p.size) * p.size
	return p.pool[start : start+p.size]
}

// In a load, each lane sends a batch, and the next when all of it is acknowledged and another is due.
type load struct {
	command  command
	streams  []*stream
	payloads payloads
	batch    int64
	tally    tally
	schedule *schedule
	next     atomic.Int64
	stopping atomic.Bool
	lanes    sync.WaitGroup
}

func newLoad(c command, streams []*stream) *load {
	pool := make([]byte, poolBytes)
	rand.Read(pool)
	return &load{
		command:  c,
		streams:  streams,
		payloads: payloads{pool, int64(c.number("size"))},
		batch:    int64(c.number("batch")),
		schedule: newSchedule(),
	}
}

// start sends until told to stop, or until at least limit records are sent.
func (l *load) start(limit int64) {
	publish := l.publisher()
	l.tally.restart()
	for lane := range l.command.number("in_flight") {
		l.lanes.Go(func() {
			for !l.stopping.Load() {
				first := l.next.Add(l.batch) - l.batch
				if first >= limit {
					return
				}
				sent := l.schedule.next()
				if err := publish(l.streams[lane%len(l.streams)], first); err != nil {
					l.tally.fail(err)
					return
				}
				l.tally.note(sent, l.batch)
			}
		})
	}
}

func (l *load) stop() (figures, error) {
	l.stopping.Store(true)
	return l.join()
}

// join waits for every record in flight, and fails if any did.
func (l *load) join() (figures, error) {
	l.lanes.Wait()
	return l.tally.figures()
}
