package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A cluster holds one connection to each server, by the server's name.
type cluster map[string]jetstream.JetStream

// A stream stands for a partition. Its subject is its name.
type stream struct {
	name    string
	leader  string
	via     jetstream.JetStream
	cluster cluster
}

var streamsCreated int

func connect(addresses []string) (cluster, error) {
	servers := cluster{}
	for _, address := range addresses {
		conn, err := nats.Connect(address)
		if err != nil {
			return nil, err
		}
		js, err := jetstream.New(conn, jetstream.WithPublishAsyncTimeout(patience))
		if err != nil {
			return nil, err
		}
		servers[conn.ConnectedServerName()] = js
	}
	return servers, nil
}

func (c cluster) other(than string) jetstream.JetStream {
	for name, js := range c {
		if name != than {
			return js
		}
	}
	return nil
}

// create makes streams, each of which is then reached through its leader, to spare it a hop.
func (c cluster) create(count int) ([]*stream, error) {
	streams := make([]*stream, count)
	for i := range streams {
		streamsCreated++
		streams[i] = &stream{name: fmt.Sprint("bench-", streamsCreated), cluster: c}
	}
	return streams, each(streams, func(s *stream) error {
		config := jetstream.StreamConfig{Name: s.name, Storage: jetstream.FileStorage, Replicas: 3}
		return retry(func(ctx context.Context) error {
			made, err := c.other("").CreateStream(ctx, config)
			if err != nil {
				return err
			}
			s.leader = made.CachedInfo().Cluster.Leader
			if s.via = c[s.leader]; s.via == nil {
				return errors.New("the stream has no leader")
			}
			return nil
		})
	})
}

func (s *stream) delete() error {
	return retry(func(ctx context.Context) error {
		if err := s.via.DeleteStream(ctx, s.name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
}

func verifyCount(streams []*stream, acknowledged int64) error {
	var stored int64
	for _, s := range streams {
		err := retry(func(ctx context.Context) error {
			found, err := s.via.Stream(ctx, s.name)
			if err == nil {
				stored += int64(found.CachedInfo().State.Msgs)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if stored != acknowledged {
		return fmt.Errorf("%d records acknowledged, %d stored", acknowledged, stored)
	}
	return nil
}

func each(streams []*stream, work func(*stream) error) error {
	errs := make([]error, len(streams))
	var group sync.WaitGroup
	for i, s := range streams {
		group.Go(func() { errs[i] = work(s) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// retry sees a request to the JetStream API through an election.
func retry(attempt func(context.Context) error) error {
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		err := attempt(ctx)
		cancel()
		if err == nil || time.Since(began) > patience {
			return err
		}
	}
}
