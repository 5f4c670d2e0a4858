// The NATS JetStream load driver. It answers each line of standard input with a line of JSON.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	steadyTime = 300 * time.Millisecond
	patience   = 60 * time.Second
)

type figures map[string]any

// A command is a line from the harness: a verb, then name=value pairs.
type command struct {
	verb   string
	values map[string]string
}

var input = bufio.NewScanner(os.Stdin)

func main() {
	servers, err := connect(strings.Split(os.Args[1], ","))
	if err != nil {
		log.Fatal(err)
	}
	for input.Scan() {
		result, err := run(parse(input.Text()), servers)
		if err != nil {
			result = figures{"error": err.Error()}
		}
		reply(result)
	}
}

func parse(line string) command {
	words := strings.Fields(line)
	values := map[string]string{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		values[name] = value
	}
	return command{words[0], values}
}

func (c command) number(name string) int {
	value, err := strconv.Atoi(c.values[name])
	if err != nil {
		log.Fatalf("%s: %v", name, err)
	}
	return value
}

func (c command) millis(name string) time.Duration {
	return time.Duration(c.number(name)) * time.Millisecond
}

func reply(result figures) {
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}

func run(c command, servers cluster) (result figures, err error) {
	workload, known := map[string]func(command, *load) (figures, error){
		"append": appendFor, "consume": consume, "failover": failover,
	}[c.verb]
	if !known {
		return nil, fmt.Errorf("unknown command %s", c.verb)
	}
	streams, err := servers.create(c.number("partitions"))
	if err != nil {
		return nil, err
	}
	if c.verb == "failover" {
		// A client of a survivor loses no time in reconnecting.
		streams[0].via = servers.other(streams[0].leader)
	} else {
		defer func() { err = errors.Join(err, each(streams, (*stream).delete)) }()
	}
	l := newLoad(c, streams)
	defer l.schedule.stop()
	defer l.stopping.Store(true)
	if result, err = workload(c, l); err != nil {
		return nil, err
	}
	return result, verifyCount(streams, l.tally.acknowledged)
}

func appendFor(c command, l *load) (figures, error) {
	l.start(math.MaxInt64)
	if err := l.tally.awaitFreshAck(); err != nil {
		return nil, err
	}
	if _, steady := c.values["rate"]; steady {
		l.schedule.start(time.Second * time.Duration(l.batch) / time.Duration(c.number("rate")))
	}
	time.Sleep(c.millis("warmup_ms"))
	l.tally.restart()
	time.Sleep(c.millis("measure_ms"))
	return l.stop()
}

func consume(c command, l *load) (figures, error) {
	l.start(int64(c.number("records")))
	if _, err := l.join(); err != nil {
		return nil, err
	}
	return readFromStart(l.streams[0], l.payloads, l.tally.acknowledged, c.number("pull_messages"))
}

// failover names the leader once the load is steady, and then waits for a line that says it was killed.
func failover(_ command, l *load) (figures, error) {
	l.start(math.MaxInt64)
	if err := l.tally.awaitFreshAck(); err != nil {
		return nil, err
	}
	time.Sleep(steadyTime)
	l.tally.restart()
	reply(figures{"leader": l.streams[0].leader})
	input.Scan()
	time.Sleep(steadyTime)
	if err := l.tally.awaitFreshAck(); err != nil {
		return nil, err
	}
	return l.stop()
}
