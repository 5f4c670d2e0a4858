package main

import (
	"context"
	"log"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// publisher picks the way to send a batch that starts with a given payload, and to wait for its acknowledgement.
func (l *load) publisher() func(s *stream, first int64) error {
	way := l.command.values["publish"]
	publish, known := map[string]func(*stream, int64) error{
		"sync": l.publishOne, "async": l.publishAsync, "retry": l.publishUntilStored,
	}[way]
	if !known {
		log.Fatalf("unknown way to publish: %s", way)
	}
	return publish
}

func (l *load) publishOne(s *stream, index int64) error {
	_, err := s.via.Publish(context.Background(), s.name, l.payloads.get(index))
	return err
}

func (l *load) publishAsync(s *stream, first int64) (err error) {
	futures := make([]jetstream.PubAckFuture, l.batch)
	for i := range futures {
		if futures[i], err = s.via.PublishAsync(s.name, l.payloads.get(first+int64(i))); err != nil {
			return err
		}
	}
	for _, future := range futures {
		select {
		case <-future.Ok():
		case err := <-future.Err():
			return err
		}
	}
	return nil
}

// publishUntilStored sends a record again and again under one id, so that it is stored once.
func (l *load) publishUntilStored(s *stream, index int64) error {
	id := jetstream.WithMsgID(strconv.FormatInt(index, 10))
	for began := time.Now(); ; time.Sleep(l.command.millis("retry_pause_ms")) {
		ctx, cancel := context.WithTimeout(context.Background(), l.command.millis("ack_wait_ms"))
		_, err := s.via.Publish(ctx, s.name, l.payloads.get(index), id, jetstream.WithRetryAttempts(0))
		cancel()
		if err == nil || time.Since(began) > patience {
			return err
		}
	}
}
