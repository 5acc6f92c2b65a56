import pytest

from streamboost.errors import OptionError
from streamboost.kafka.client_settings import gather_settings


def test_the_environment_wins_and_its_text_gets_the_type_of_the_setting(monkeypatch):
    monkeypatch.setenv("STREAMBOOST_KAFKA_SSL_CHECK_HOSTNAME", "false")
    monkeypatch.setenv("STREAMBOOST_KAFKA_LINGER_MS", "7")
    monkeypatch.setenv("STREAMBOOST_KAFKA_SSL_PASSWORD", "1234")
    settings = gather_settings({"security_protocol": "SSL", "linger_ms": 1})
    assert settings == {"security_protocol": "SSL", "ssl_check_hostname": False, "linger_ms": 7, "ssl_password": "1234"}


@pytest.mark.parametrize("version", [[3, 9], (3, 9), "3.9", 3.9, "(3, 9)", "3,9"])
def test_an_api_version_may_be_written_as_toml_or_the_environment_allow(version):
    assert gather_settings({"api_version": version}) == {"api_version": (3, 9)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sasl_plain_pasword": "secret"}, "did you mean sasl_plain_password"),
        ({"linger_ms": "secret"}, "linger_ms must be of type int"),
        ({"security_protocol": "secret"}, "must be one of PLAINTEXT"),
        ({"sasl_plain_password": "secret"}, "needs a security_protocol with SASL"),
        ({"ssl_cafile": "secret"}, "needs a security_protocol with SSL"),
        ({"security_protocol": "SASL_SSL"}, "needs the Kafka setting sasl_mechanism"),
        ({"api_version": "secret"}, "api_version must be a version"),
        ({"enable_auto_commit": True}, "chooses the Kafka setting enable_auto_commit itself"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(settings, message):
    with pytest.raises(OptionError, match=message) as caught:
        gather_settings(settings)
    assert "secret" not in str(caught.value)
