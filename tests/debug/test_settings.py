import pytest

import cute_utils as cu
from tests.harness import printed


def what_prints():
    def prints():
        for tag in (None, "a", "b"):
            cu.printf("{}", tag, tag=tag, prefix=False)

    return printed(prints)


@pytest.mark.parametrize(
    ("setting", "on"),
    [("", ["None"]), ("OFF", []), ("all", ["None", "a", "b"]), (" b , c", ["None", "b"])],
)
def test_the_debug_setting(setting, on, monkeypatch):
    with cu.configure(debug=setting):
        assert what_prints() == on
    monkeypatch.setenv("CUTE_UTILS_DEBUG", setting)
    assert what_prints() == on


def test_configure_overrides_the_environment_and_nests(monkeypatch):
    monkeypatch.setenv("CUTE_UTILS_DEBUG", "off")
    with cu.configure(debug=["a"]):
        with cu.configure(block=1):
            assert what_prints() == []
        assert what_prints() == ["None", "a"]
        cu.configure(debug="b")
        assert what_prints() == ["None", "b"]
    assert what_prints() == []


@pytest.mark.parametrize(("setting", "prints"), [("0,0", True), ("2", False), ("all", True)])
def test_the_default_block(setting, prints, monkeypatch):
    monkeypatch.setenv("CUTE_UTILS_BLOCK", setting)
    assert what_prints() == ["None"] * prints


def test_the_cache_key_changes_with_each_setting_and_with_nothing_else():
    keys = [cu.cache_key()]
    for function, options in [
        (cu.record, {}),
        (cu.record, {"barrier_timeout_ms": 5}),
        (cu.configure, {"debug": "a,b"}),
        (cu.configure, {"block": 1}),
    ]:
        with function(**options):
            keys.append(cu.cache_key())
    assert len(set(keys)) == 5
    with cu.configure(debug=["b", "a"]):
        assert cu.cache_key() == keys[3]
    assert cu.cache_key() == keys[0]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CUTE_UTILS_DEBUG", "0", "'off' alone"),
        ("CUTE_UTILS_DEBUG", "off,a", "'off' alone"),
        ("CUTE_UTILS_BLOCK", "first", "an index"),
        ("CUTE_UTILS_SINK", "file", "'printf' or 'record'"),
    ],
)
def test_a_bad_setting_names_its_variable(variable, value, cause, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=f"{variable}.*{cause}"):
        cu.cache_key()


def test_a_tag_that_cannot_be_named_is_refused():
    with pytest.raises(ValueError, match="could not be named"):
        cu.printf("x", tag="a,b")


def test_a_sink_chosen_after_import_is_refused(monkeypatch):
    monkeypatch.setenv("CUTE_UTILS_SINK", "record")
    with pytest.raises(cu.CuteUtilsError, match="after cute_utils was imported"):
        cu.cache_key()
