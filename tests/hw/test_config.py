from dataclasses import fields

import pytest

from bishop_hw import PRESETS, Config
from bishop_hw.errors import InputError
from bishop_hw.toml_files import MAX_BYTES

SMALL, DEMO = PRESETS["small"], PRESETS["demo"]
TOML = 'preset = "demo"\n# Größer\ndense_lanes = 4\nmemory_kib = 1_024\n'


def refusal(call, *arguments, **settings):
    with pytest.raises(InputError) as caught:
        call(*arguments, **settings)
    return str(caught.value)


@pytest.mark.parametrize("setting", fields(Config), ids=lambda setting: setting.name)
def test_a_value_out_of_range_is_named_with_the_range(setting):
    low, high = setting.metadata["low"], setting.metadata["high"]
    for value in low - 1, 2 * high, float(high), True, None, str(high):
        message = refusal(Config, **{setting.name: value})
        assert message.startswith(f"Impossible config: {setting.name} is {value!r}. Set it to ")
        assert message.endswith(f" to {high}.")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": 12}, "channels is 12. Set it to a power of two from 8 to 64"),
        ({"dense_lanes": 3}, "dense_lanes is 3. Set it to 0, or a power of two up to 16"),
        ({"sum_bits": 19}, "sum_bits is 19. Set it to a whole number from 20 to 36"),
        ({"dense_lanes": 0, "sparse_lanes": 0}, "are both 0. Keep at least one core"),
        ({"dense_lanes": 16}, "dense_lanes is 16, above channels (8). Lower it, or raise that"),
        ({"sparse_lanes": 16}, "sparse_lanes is 16, above channels (8)"),
        ({"neuron_channels": 4}, "neuron_channels is 4, above a quarter of channels (2)"),
        ({"steps": 2}, "bus_bits is 32, above channels x steps (16)"),
        ({"steps": 8, "bus_bits": 64}, "bus_bits is 64, above 4 x channels (32)"),
        ({"spike_kib": 257}, "spike_kib is 257, above 65,536 words (256)"),
        ({"attention_keys": 16, "max_keys": 16}, "attention_keys is 16, above half of max_keys"),
        ({"pass_features": 8}, "pass_features is 8, too few for two spike words. Raise it to 16"),
        ({"max_head_width": 4}, "max_head_width is 4, too few for one spike word. Raise it to 8"),
        ({"scale_channels": 16}, "scale_channels is 16, too few for four channel groups"),
        ({"channels": 64, "weight_kib": 7}, "weight_kib is 7, too few for two weight blocks"),
    ],
)
def test_an_impossible_config_names_cause_and_remedy(settings, message):
    assert message in refusal(Config, **settings)


@pytest.mark.parametrize("name", PRESETS)
def test_the_widths_of_a_preset_hold_its_extreme_sums(name):
    config = Config.load(name)
    assert config == PRESETS[name] == Config(**config.to_dict())
    assert 128 * config.pass_features <= 1 << config.core_bits - 1
    assert config.max_head_width < 1 << config.score_bits


def test_settings_may_be_typed_text():
    assert SMALL.with_settings({"tokens": " 4 ", "steps": 8}) == Config(tokens=4, steps=8)
    for text in "four", "", "-1", "4.0", "²":
        assert f"tokens is {text!r}. Set it to" in refusal(SMALL.with_settings, {"tokens": text})


def test_an_unknown_setting_gets_a_suggestion_or_the_list():
    message = refusal(SMALL.with_settings, {"dense_lane": 2})
    assert message == "Unknown setting 'dense_lane'. Did you mean dense_lanes?"
    assert "Use: tokens, steps, " in refusal(SMALL.with_settings, {"zzz": 2})


def test_the_fingerprint_follows_the_gateware_and_not_the_memory():
    assert Config(memory_kib=64, memory_latency=2).fingerprint == SMALL.fingerprint
    configs = [*PRESETS.values(), Config(sum_bits=31), Config(weight_kib=33)]
    assert len({config.fingerprint for config in configs}) == len(configs)


@pytest.mark.parametrize(
    "content",
    [
        TOML.encode(),
        TOML.encode("utf-8-sig"),
        TOML.encode("utf-16"),
        TOML.replace("\n", "\r\n").encode(),
        TOML.replace(" = ", "\t=\t").strip().encode(),
        TOML.replace("= 4", '= "4"').encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "tabs", "quoted"],
)
def test_a_file_changes_its_preset(tmp_path, content):
    path = tmp_path / "ma puce é.toml"
    path.write_bytes(content)
    expected = DEMO.with_settings({"dense_lanes": 4, "memory_kib": 1024})
    assert Config.load(path) == Config.load(str(path)) == expected


def test_an_empty_file_is_the_small_preset(tmp_path):
    (tmp_path / "empty.toml").touch()
    assert Config.load(tmp_path / "empty.toml") == SMALL


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tokens: 2", r"Cannot read .*bad\.toml: .*line 1.*Save it as UTF-8 TOML"),
        (b"tokens = 2\ntokens = 4\n", r"Cannot read .*line 2"),
        (TOML.encode("cp1252"), r"Cannot read .*Save it as UTF-8 TOML"),
        (b"#" * (MAX_BYTES + 1), r"Cannot read .*over 65536 bytes"),
        (b'preset = "huge"', r"bad\.toml: unknown preset 'huge'\. Use: small, large, fast, demo"),
        (b"token = 2", r"Unknown setting 'token'\. Did you mean tokens\?"),
        (b"[bishop]\ntokens = 2", r"Unknown setting 'bishop'"),
        (b"tokens = 2.5", r"tokens is 2\.5\. Set it to a power of two"),
        (b"tokens = true", r"tokens is True"),
    ],
    ids=["yaml", "twice", "utf16", "huge", "preset", "typo", "table", "fraction", "boolean"],
)
def test_a_bad_file_names_cause_and_remedy(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Config.load(tmp_path / "bad.toml")


def test_an_unknown_name_lists_the_presets(tmp_path):
    for name in "smal", tmp_path, tmp_path / "missing.toml":
        assert "Give a TOML file or one of: small, large, fast, demo" in refusal(Config.load, name)


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 5000 + "]" * 5000, f"tokens = '{'1' * 5000}'", "tokens = 3"],
    ids=lambda t: t[:12],
)
def test_any_fault_in_a_file_names_the_file(text, tmp_path):
    (tmp_path / "odd.toml").write_text(text)
    with pytest.raises(InputError, match=r"odd\.toml"):
        Config.load(tmp_path / "odd.toml")


def test_a_name_too_long_for_a_file():
    with pytest.raises(InputError, match="Unknown config"):
        Config.load("x" * 300)
