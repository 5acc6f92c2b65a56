"""The user's settings for kafka-python, from a table and the environment. Their values are never shown."""

import difflib
import logging
import os
import re
from collections.abc import Mapping

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamboost.aliases import Value
from streamboost.errors import OptionError
from streamboost.kafka import oauth

PREFIX = "STREAMBOOST_KAFKA_"
DEFAULTS = KafkaAdminClient.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
# The guarantees of delivery rest on these, or another option sets them.
RESERVED = {
    *("acks", "allow_auto_create_topics", "auto_offset_reset", "bootstrap_servers", "enable_auto_commit", "group_id"),
    *("key_deserializer", "key_serializer", "transactional_id", "value_deserializer", "value_serializer"),
}
REGISTRY_PREFIX = "schema_registry_"  # then a setting of Confluent's client, with _ for .
SIZES = ("receive_buffer_bytes", "send_buffer_bytes")  # whole numbers, though None by default
PROVIDER = "sasl_oauth_token_provider"
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")

# At the debug level, these print every setting and every SASL request, passwords included.
for talkative in ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(talkative).addFilter(lambda record: record.levelno > logging.DEBUG)


def gather_settings(given: Mapping[str, object] | None) -> dict[str, Value]:
    """Check the settings and give each its type. The environment wins over `given`."""
    environment = {name[len(PREFIX) :].lower(): text for name, text in os.environ.items() if name.startswith(PREFIX)}
    settings = {name: typed(name, value) for name, value in {**(given or {}), **environment}.items()}
    protocol = settings.get("security_protocol", "PLAINTEXT")
    if protocol not in PROTOCOLS:
        raise OptionError(f"the Kafka setting security_protocol must be one of {', '.join(PROTOCOLS)}")
    for name in settings:  # kafka-python would ignore these, and send in the clear what the user believes protected
        layer = name.partition("_")[0].upper()
        if layer in ("SSL", "SASL") and layer not in protocol:
            raise OptionError(f"the Kafka setting {name} needs a security_protocol with {layer}, not {protocol}")
    if "SASL" in protocol and "sasl_mechanism" not in settings:
        raise OptionError(f"{protocol} needs the Kafka setting sasl_mechanism, such as PLAIN or SCRAM-SHA-512")
    of_tokens = {name: settings.pop(name) for name in oauth.SETTINGS if name in settings}
    if settings.get("sasl_mechanism") == "OAUTHBEARER" and not isinstance(
        settings.get(PROVIDER), AbstractTokenProvider
    ):
        settings[PROVIDER] = oauth.TokenProvider(of_tokens)
    elif of_tokens:
        raise OptionError(f"the Kafka setting {min(of_tokens)} needs the sasl_mechanism OAUTHBEARER, and no {PROVIDER}")
    return settings


def typed(name: str, value: object) -> object:
    if name in RESERVED:
        raise OptionError(f"streamboost chooses the Kafka setting {name} itself")
    if name in oauth.SETTINGS or name.startswith(REGISTRY_PREFIX):
        return value
    if name not in DEFAULTS:
        close = difflib.get_close_matches(name, [*DEFAULTS, *oauth.SETTINGS], n=1)
        nearest = "".join(f"; did you mean {each}?" for each in close)
        raise OptionError(f"kafka-python has no setting {name!r}{nearest}")
    if name == "api_version":
        return parse_version(value)
    kind = int if name in SIZES and value is not None else type(DEFAULTS[name])
    try:
        return msgspec.convert(value, kind, strict=False) if kind in (bool, int, float) else value
    except msgspec.ValidationError:
        raise OptionError(f"the Kafka setting {name} must be of type {kind.__name__}") from None


def parse_version(value: object) -> tuple[int, ...] | None:
    """kafka-python wants a tuple, which neither TOML nor the environment has."""
    if value in (None, "auto"):
        return None
    parts = map(str, value) if isinstance(value, list | tuple) else re.split("[.,]", str(value).strip("[]()"))
    try:
        major, minor, *patch = map(int, parts)
    except ValueError:
        raise OptionError('the Kafka setting api_version must be a version such as "3.9" or [3, 9]') from None
    return major, minor, *patch
