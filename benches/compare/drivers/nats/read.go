package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// readFromStart times one consumer, which compares every byte. Creating the consumer is not timed.
func readFromStart(s *stream, sent payloads, records int64, pull int) (figures, error) {
	// An ordered consumer's settings. Left to inherit its replicas, it would be slower.
	config := jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true}
	consumer, err := s.via.CreateConsumer(context.Background(), s.name, config)
	if err != nil {
		return nil, err
	}
	// The server picks the consumer's home, and reading there spares a hop.
	home := s.cluster[consumer.CachedInfo().Cluster.Leader]
	if consumer, err = home.Consumer(context.Background(), s.name, consumer.CachedInfo().Name); err != nil {
		return nil, err
	}

	var next int64
	done := make(chan error, 1)
	began := time.Now()
	reading, err := consumer.Consume(func(message jetstream.Msg) {
		switch {
		case next >= records:
		case !bytes.Equal(message.Data(), sent.get(next)):
			done <- fmt.Errorf("record %d is not what was acknowledged", next)
			next = records
		default:
			if next++; next == records {
				done <- nil
			}
		}
	}, jetstream.PullMaxMessages(pull))
	if err != nil {
		return nil, err
	}
	defer reading.Stop()
	select {
	case err = <-done:
	case <-time.After(patience):
		err = fmt.Errorf("%d records were not all read in %v", records, patience)
	}
	return figures{"records_per_second": float64(records) / time.Since(began).Seconds(), "verified": records}, err
}
