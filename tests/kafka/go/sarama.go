// Produces with sarama, and consumes in a group through two rebalances. Its argument is the brokers.
package main

import (
	"context"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	// It keeps franz-go in this module, whose own tests are run from here.
	_ "github.com/twmb/franz-go/pkg/kgo"
)

const (
	topic      = "sarama"
	partitions = 4
	records    = 1000
)

var (
	brokers  = strings.Split(os.Args[1], ",")
	seen     sync.Map
	received atomic.Int64
)

type member struct {
	group   sarama.ConsumerGroup
	claimed atomic.Int64
}

func (m *member) Setup(session sarama.ConsumerGroupSession) error {
	m.claimed.Store(int64(len(session.Claims()[topic])))
	return nil
}

func (m *member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if _, isRepeat := seen.LoadOrStore(string(message.Value), true); isRepeat {
			log.Fatalf("record %s came twice", message.Value)
		}
		session.MarkMessage(message, "")
		received.Add(1)
	}
	return nil
}

func config() *sarama.Config {
	config := sarama.NewConfig()
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Compression = sarama.CompressionSnappy
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	return config
}

func produce(first int) {
	producer, err := sarama.NewSyncProducer(brokers, config())
	check(err)
	var messages []*sarama.ProducerMessage
	for number := first; number < first+records; number++ {
		value := sarama.StringEncoder(strconv.Itoa(number))
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: value, Value: value})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func join() *member {
	group, err := sarama.NewConsumerGroup(brokers, "sarama", config())
	check(err)
	joined := &member{group: group}
	go func() {
		// Each call lasts for one generation.
		for group.Consume(context.Background(), []string{topic}, joined) == nil {
		}
	}()
	return joined
}

func await(what string, holds func() bool) {
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			log.Fatalf("gave up waiting for %s, with %d records", what, received.Load())
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	admin, err := sarama.NewClusterAdmin(brokers, config())
	check(err)
	check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 3}, false))

	produce(0)
	first := join()
	await("the first records", func() bool { return received.Load() == records })
	second := join()
	await("an even split", func() bool { return first.claimed.Load() == partitions/2 && second.claimed.Load() == partitions/2 })
	produce(records)
	await("the next records", func() bool { return received.Load() == 2*records })
	check(first.group.Close())
	produce(2 * records)
	await("the last records", func() bool { return received.Load() == 3*records })
	check(second.group.Close())
}
