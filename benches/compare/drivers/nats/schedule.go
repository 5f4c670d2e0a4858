package main

import (
	"sync/atomic"
	"syscall"
	"time"
)

// A schedule gives out the time at which each request is due, once that time has come. A request is timed from then,
// so that a stall counts against every request that it held up.
type schedule struct {
	due     chan time.Time
	running atomic.Bool
	stopped chan struct{}
}

func newSchedule() *schedule {
	return &schedule{due: make(chan time.Time), stopped: make(chan struct{})}
}

func (s *schedule) start(apart time.Duration) {
	s.running.Store(true)
	go func() {
		for due := time.Now(); ; due = due.Add(apart) {
			sleepUntil(due)
			select {
			case s.due <- due:
			case <-s.stopped:
				return
			}
		}
	}()
}

// next waits until a request is due. Before the schedule starts and after it stops, one always is.
func (s *schedule) next() time.Time {
	if !s.running.Load() {
		return time.Now()
	}
	select {
	case due := <-s.due:
		return due
	case <-s.stopped:
		return time.Now()
	}
}

func (s *schedule) stop() {
	close(s.stopped)
}

// sleepUntil asks the kernel directly, since Go's timers may add up to a millisecond in a process that is mostly idle.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		pause := syscall.NsecToTimespec(left.Nanoseconds())
		// A signal may cut the sleep short, and the loop then sleeps for the rest.
		_ = syscall.Nanosleep(&pause, nil)
	}
}
