import logging

import pytest

from scenarios.broker import PASSWORD, free_ports
from streamboost.errors import BrokerError
from streamboost.kafka.cluster import Cluster
from streamboost.kafka.topic_sinks import TopicWriter
from streamboost.kafka.topic_source import TopicReader
from tests.kafka.helpers import sasl

IMPATIENT = {"bootstrap_timeout_ms": 1500}


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-256"])
def test_messages_travel_over_tls_and_sasl_and_no_log_holds_the_password(broker, caplog, mechanism):
    caplog.set_level(logging.DEBUG)
    tls = {"security_protocol": "SSL", "ssl_cafile": str(broker.certificate)}
    address, settings = (broker.sasl_address, sasl(broker, mechanism)) if mechanism else (broker.tls_address, tls)
    topic = broker.topic()
    with Cluster(address, settings) as cluster:
        writer = TopicWriter(cluster, topic)
        writer.send(b"hello")
        writer.flush()
        reader, values = TopicReader(cluster, [topic], {}), []
        while reader.lag:
            values += [message.value for message in reader.poll()]
    assert values == [b"hello"]
    assert caplog.text and PASSWORD not in caplog.text


def test_a_closed_port_is_named():
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(BrokerError, match=f"cannot connect to Kafka at {address}"):
        Cluster(address, {"bootstrap_timeout_ms": 200})


def test_a_wrong_password_is_named_and_not_shown(broker):
    with pytest.raises(BrokerError, match=r"cannot connect .* password") as caught:
        Cluster(broker.sasl_address, sasl(broker, password="wrong-horse") | IMPATIENT)
    assert "wrong-horse" not in str(caught.value)


def test_a_certificate_that_nobody_vouches_for_is_refused(broker):
    with pytest.raises(BrokerError, match="certificate verify failed"):
        Cluster(broker.tls_address, {"security_protocol": "SSL"} | IMPATIENT)


def test_an_unknown_topic_is_named_and_not_made(broker, cluster):
    with pytest.raises(BrokerError, match="has no topic 'paymnets'"):
        TopicReader(cluster, ["paymnets"], {})
    with pytest.raises(BrokerError, match="refuses the topic 'a b'"):
        TopicReader(cluster, ["a b"], {})
    assert "paymnets" not in broker.admin.list_topics()


def test_a_refused_message_fails_every_later_confirmation(broker, cluster):
    writer = TopicWriter(cluster, broker.topic(configs={"max.message.bytes": "1000"}))
    writer.send(b"x" * 2000)
    for _ in range(2):
        with pytest.raises(BrokerError, match=r"raise its max\.message\.bytes"):
            writer.flush()
