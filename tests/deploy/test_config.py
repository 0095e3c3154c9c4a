import re
import tomllib

from hasched.api.settings import Settings
from tests.deploy.tools import DEPLOY

CONFIG = DEPLOY / "hasched.toml"
WITH_OPTIONAL_KEYS = re.sub(r"^#(?=\w+ = )", "", CONFIG.read_text(), flags=re.MULTILINE)


def test_it_shows_every_setting():
    assert set(tomllib.loads(WITH_OPTIONAL_KEYS)) == set(Settings.model_fields)


def test_it_sets_every_credential():
    settings = Settings.load({}, CONFIG)
    credentials = [key for key in Settings.model_fields if re.search("_(file|ca|cert|key)$", key)]
    unset = [key for key in credentials if getattr(settings, key) is None]
    assert unset == ["zk_sasl_file", "mesos_agent_credentials_file"], "only some sites need these"


def test_an_optional_key_shows_its_default(tmp_path):
    (tmp_path / "whole.toml").write_text(WITH_OPTIONAL_KEYS)
    whole = Settings.load({"secrets_dir": tmp_path}, tmp_path / "whole.toml")
    given = Settings.load({}, CONFIG)
    assert not [key for key, value in given if value is not None and value != getattr(whole, key)]
