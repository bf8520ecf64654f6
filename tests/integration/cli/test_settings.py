"""Settings as users type them, in the environment and in the settings file."""

import os

import pytest

from pruner import config
from pruner.util import credentials
from tests.support.build_directory import write_script

MALFORMED_URLS = [
    "user:secret@host/x",
    "user:se/cret$secret@host",
    "secret@host/x",
    "host/x?sig=secret",
    "http:/user:secret@host",
    "https//user:secret@host",
    "//user:secret@host",
    "s3://user:secret@bucket",
    "https://user:secret/x@host",
    "'https://user:secret@host'",
    "host:8080/x",
    "http:/host",
    "http:///x",
    "//host",
    "cache.example.org/pruner",
    "127.0.0.1/pruner",
]


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PRUNER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SCRATCH", "/scratch")
    monkeypatch.setenv("PRUNER_CONFIG", "~/config.toml")
    monkeypatch.setattr(credentials, "_removed_variables", {})
    (tmp_path / "config.toml").touch()
    return tmp_path / "config.toml"


@pytest.mark.parametrize("url", MALFORMED_URLS)
def test_malformed_url_is_rejected_and_its_secret_is_withheld(config_file, monkeypatch, url):
    monkeypatch.setenv("PRUNER_SHARED", url)
    credentials.remove_from_environment()
    assert "secret" not in os.environ.get("PRUNER_SHARED", "")
    with pytest.raises(config.SettingsError, match="PRUNER_SHARED: shared: expected") as error:
        config.load_settings()
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$SCRATCH/ws@2", "/scratch/ws@2"),
        ("${SCRATCH}x/$$y", "/scratchx/$y"),
        ("$(SCRATCH)", "/scratch"),
        ("~/a:b", "{home}/a:b"),
        ("./host:80", "{home}/./host:80"),
        ("pruner.cache", "{home}/pruner.cache"),
        ("HTTPS://me:pa$s@[::1]:80/x", "https://me:pa$s@[::1]:80/x"),
    ],
)
def test_paths_are_expanded_and_urls_are_not(config_file, text, expected):
    config_file.write_text(f'shared = "{text}"')
    assert config.load_settings()[0].shared == expected.format(home=config_file.parent)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('cache_dir = "$NO_SUCH_VARIABLE/x"', "NO_SUCH_VARIABLE is unset"),
        ('trace = "~no-such-user/x"', "cannot expand ~"),
        ('cache_dir = "https://me:secret@host"', "not a URL$"),
        ("trace = true", "expected a directory"),
        ("cache_size = 20", "20 has no unit"),
        ("cache_sise = 1", "the nearest is cache_size"),
    ],
)
def test_invalid_value_leaves_other_settings_in_effect(config_file, line, message):
    config_file.write_text(f"{line}\nstrict = true")
    with pytest.raises(config.SettingsError, match=message):
        config.load_settings()
    assert config.load_with_errors()[0].strict


def test_environment_overrides_invalid_value_in_file(config_file, monkeypatch):
    config_file.write_text("cache-size = 20")
    monkeypatch.setenv("PRUNER_CACHE_SIZE", "20B")
    assert config.load_settings()[0].cache_size == 20


def test_invalid_setting_respects_strict_and_disable_and_is_counted(build_directory):
    write_script(build_directory / "mpiicpx", "echo stock")
    link = ["./mpiicpx", "-fsycl", "a.o"]
    env = {"PRUNER_STRICT": "True", "PRUNER_JOBS": "many", "PRUNER_LEEN": "1"}
    stderr = build_directory.run_pruner(*link, env=env, status=2).stderr
    assert "PRUNER_LEEN; the nearest name is PRUNER_LEAN" in stderr
    assert "strict mode forbids a stock link: bad-settings: PRUNER_JOBS" in stderr
    result = build_directory.run_pruner(*link, env=env | {"PRUNER_DISABLE": " yes"})
    assert (result.stdout, result.stderr) == ("stock\n", "")
    assert build_directory.read_json_report("stats", env=env)["fallbacks"] == {"bad-settings": 1}


def test_help_command(build_directory):
    assert build_directory.run_pruner("help").stdout == build_directory.run_pruner("--help").stdout
    assert (
        build_directory.run_pruner("help", "cache").stdout
        == build_directory.run_pruner("cache", "--help").stdout
    )
    assert "`pruner cache`?" in build_directory.run_pruner("help", "cahce", status=2).stderr


def test_quoted_numbers_are_accepted(config_file):
    config_file.write_text('version = "1"\njobs = "4"')
    assert config.load_settings()[0].jobs == 4
