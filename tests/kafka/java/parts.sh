# The parts of `run` that use Kafka's own Java code.
# shellcheck shell=bash disable=SC2154,SC2317

jvm=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx512M "-Dlog4j2.configurationFile=$here/java/log4j2.properties")
with_kafka=("${jvm[@]}" -cp "$tools/kafka-java/*:$tools/kafka-classes")
with_connect=("${jvm[@]}" -cp "$tools/kafka-connect/*")

# Fetches the jars that the pom in one of this test's folders names.
fetch_jars() {
    local pom=$here/$1/pom.xml jars=$tools/kafka-$1
    cmp -s "$pom" "$jars/pom.xml" && return
    rm -rf "$jars"
    mvn -q -B -f "$pom" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DincludeScope=runtime "-DoutputDirectory=$jars"
    cp "$pom" "$jars"
}

install_java() {
    [[ -z ${has_java-} ]] || return 0
    fetch_jars java
    javac --release 17 -proc:none -Xlint:all,-path,-classfile -Werror -cp "$tools/kafka-java/*" -d "$tools/kafka-classes" "$here"/java/*.java
    has_java=1
}

# Runs the class that one of Kafka's scripts would.
kafka_tool() {
    install_java
    "${with_kafka[@]}" "org.apache.kafka.tools.$1" "${@:2}"
}

start_real_kafka() {
    [[ -z ${running[kafka]-} ]] || return 0
    install_java
    cat > kafka.properties <<END
process.roles=broker,controller
node.id=1
log.dirs=$dir/kafka
listeners=PLAINTEXT://$real_kafka,CONTROLLER://127.0.0.1:$((port + 21))
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$((port + 21))
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
END
    "${with_kafka[@]}" kafka.tools.StorageTool format --cluster-id AAAAAAAAAAAAAAAAAAAABw -c kafka.properties > /dev/null
    in_background kafka "${with_kafka[@]}" kafka.Kafka kafka.properties
    eventually kcat -b "$real_kafka" -L
}

part_java() {
    install_java
    "${with_kafka[@]}" Clients "$brokers"
}

part_tools() {
    tool() { kafka_tool "$1" --bootstrap-server "$brokers" "${@:2}"; }
    tool TopicCommand --create --topic tools --partitions 2 --replication-factor 3 --config retention.ms=3600000
    tool TopicCommand --alter --topic tools --partitions 3
    tool ConfigCommand --alter --topic tools --add-config segment.bytes=2000000
    tool ConfigCommand --describe --topic tools | grep 'segment.bytes=2000000'
    tool TopicCommand --describe --topic tools | grep 'PartitionCount: 3.*retention.ms=3600000'
    seq 100 | tool ConsoleProducer --topic tools
    diff <(seq 100) <(tool consumer.ConsoleConsumer --topic tools --group console --from-beginning --max-messages 100 | sort -n)
    tool consumer.group.ConsumerGroupCommand --list | grep -x console
    tool consumer.group.ConsumerGroupCommand --group console --reset-offsets --to-earliest --topic tools --execute
    [[ $(tool consumer.group.ConsumerGroupCommand --describe --group console | awk '$2 == "tools" { lag += $6 } END { print lag }') == 100 ]]
    tool ProducerPerformance --topic tools --num-records 20000 --record-size 100 --throughput -1 | grep '^20000 records sent'
    tool ConsumerPerformance --topic tools --num-records 20100 | grep ', 20100, '
    tool LogDirsCommand --describe --topic-list tools | grep '"partition":"tools-2"' > /dev/null
    tool consumer.group.ConsumerGroupCommand --delete --group console | grep successful
    tool TopicCommand --delete --topic tools
    [[ -z $(tool TopicCommand --list --topic tools) ]]
}

# The second run has lost its local state, so it can count on only by restoring the changelog.
part_streams() {
    has_counted() { [[ $(waxwing consume counts --key "$1" | tail -1) == "$2" ]]; }
    install_java
    waxwing topic create words --partitions 2 > /dev/null
    waxwing topic create counts --partitions 1 > /dev/null
    printf 'a b a\nb a c\n' | waxwing produce words
    in_background streams "${with_kafka[@]}" WordCount "$brokers" "$dir/first-state"
    eventually has_counted a 3
    eventually has_counted c 1
    end TERM streams
    kill_a_node
    in_background streams "${with_kafka[@]}" WordCount "$brokers" "$dir/second-state"
    echo 'a c' | waxwing produce words
    eventually has_counted a 4
    eventually has_counted c 2
    end TERM streams
}

part_connect() {
    local rest=127.0.0.1:$((port + 40))
    add_connector() { curl -fsS -X PUT -H content-type:application/json "$rest/connectors/$1/config" -d "$2"; }
    start_worker() { in_background connect "${with_connect[@]}" org.apache.kafka.connect.cli.ConnectDistributed connect.properties; }
    fetch_jars connect
    cat > connect.properties <<END
bootstrap.servers=$brokers
listeners=http://$rest
group.id=connect
config.storage.topic=connect-configs
offset.storage.topic=connect-offsets
status.storage.topic=connect-status
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
END
    seq 100 > source.txt
    start_worker
    eventually add_connector source '{"connector.class": "FileStreamSource", "file": "source.txt", "topic": "file"}'
    eventually add_connector sink '{"connector.class": "FileStreamSink", "file": "sink.txt", "topics": "file"}'
    eventually cmp source.txt sink.txt
    # Its connectors and their positions must come back from the topics.
    end TERM connect
    seq 101 200 >> source.txt
    start_worker
    eventually cmp source.txt sink.txt
    end TERM connect
}

# The recipe in docs/kafka.md, as it is written.
part_mirror() {
    has_moved() { waxwing topic show orders --json | jq -e '[.ranges[].end_offset] | add == 1000'; }
    has_caught_up() { waxwing group show orders billing --json | jq -e '.lag == 0'; }
    start_real_kafka
    fetch_jars connect
    kafka_tool TopicCommand --bootstrap-server "$real_kafka" --create --topic orders --partitions 3
    seq 1000 | sed 's/.*/key&:&/' | kcat -b "$real_kafka" -t orders -P -K:
    kcat -b "$real_kafka" -G billing -X auto.offset.reset=earliest -e -q orders > /dev/null

    example "Moving from Kafka" | sed "s/kafka.example.com:9092/$real_kafka/; s/n1.example.com:9092/$brokers/" > recipe.sh
    printf '#!/bin/sh\nexec %s -cp "%s" org.apache.kafka.connect.mirror.MirrorMaker "$@"\n' "${jvm[*]}" "$tools/kafka-connect/*" \
        > connect-mirror-maker.sh
    chmod +x connect-mirror-maker.sh
    # Bash becomes the last command of a script that it is given as an argument.
    in_background mirror env "PATH=$dir:$PATH" bash -c "$(sed '$s/^/exec /' recipe.sh)"
    eventually has_moved
    eventually has_caught_up
    end TERM mirror

    all_of() { kcat -b "$1" -t orders -C -e -q -f '%p %o %T %k %s\n' | sort; }
    diff <(all_of "$real_kafka") <(all_of "$brokers")
    echo new | kcat -b "$brokers" -t orders -P
    [[ $(kcat -b "$brokers" -G billing -X auto.offset.reset=earliest -e -q orders) == new ]]
}
