import re
from pathlib import Path

import pytest

from stepsight.hub.config.loading import load_config
from stepsight.model.errors import StepsightError

POOL = 'name = "lab"\nvcpus = 4\nmemory_gib = 8\nusers = ["a"]\n'
NETWORK = '[[networks]]\nname = "n"\nsubnets = [{ name = "a", cidr = "10.0.0.0/24" }]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mount_root = []", "mount_root: not a known key"),
        ('mount_roots = "/data"', "mount_roots: Input should be a valid list"),
        ('mount_roots = ["data"]', "mount_roots[0]: must be an absolute path"),
        ('mount_roots = ["/no/such/folder"]', "mount_roots[0]: /no/such/folder is not a folder"),
        ("[free]\nvcpus = -1", "free.vcpus: Input should be greater than or equal to 0"),
        ("[free]\nvcpus = nan", "free.vcpus"),
        ('[free]\nmemory_gib = "8 GiB"', "free.memory_gib: Input should be a valid number"),
        ('[[pools]]\nname = "lab"', "pools[0].vcpus: Field required"),
        (f"[[pools]]\n{POOL}[[pools]]\n{POOL}", "pools: the name 'lab' is used twice"),
        (f'[[pools]]\n{POOL}region = "mars"', "pools[0].region: 'mars' is not among the regions, local"),
        ('endpoints = [{ url = "s3.test" }]', "endpoints[0].url: must look like https://host"),
        ('endpoints = [{ url = "https://a.test:99999" }]', "endpoints[0].url: Port out of range"),
        ('endpoints = [{ url = "https://a.test" }, { url = "HTTPS://A.test:443/" }]', "endpoints[1].url"),
        (NETWORK + 'security_groups = [{ name = "g", allow = [{ cidr = "x" }] }]', "security_groups[0].allow[0].cidr"),
        ("[local]\nsandbox = true", "local.sandbox: Input should be 'auto', 'required' or 'off'"),
        ('[oidc]\nissuer = "https://a.test"\nclient_id = "hub"', "oidc: also set public_url"),
        ('[oidc]\nissuer = "http://a.test"\nclient_id = "hub"', "oidc.issuer: must look like https://"),
        ('[oidc]\nissuer = "https://a.test"\nclient_id = "a"\nclient_secret = "b"', "client_secret: not a known key"),
        ("regions = []", "regions: List should have at least 1 item"),
        ('currency =\N{NO-BREAK SPACE}"EUR"', "column 11). The character there is a no-break space."),
        ("currency = \N{LEFT DOUBLE QUOTATION MARK}EUR", "is a left double quotation mark"),
        ('currency = "EUR"\rregions = []', "lone carriage return"),
        ("currency = EUR", "is not valid TOML: Invalid value (at line 1"),
    ],
)
def test_a_mistake_is_named_by_its_key(tmp_path, text, message):
    (path := tmp_path / "hub.toml").write_text(text)
    with pytest.raises(StepsightError, match=re.escape(message)) as raised:
        load_config(path)
    assert str(raised.value).startswith(str(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    (path := tmp_path / "hub.toml").write_text('currency = "€"\n[free]\nvcpus = 3\n', encoding, newline="\r\n")
    config = load_config(path)
    assert (config.currency, config.free.vcpus, config.free.memory_gib) == ("€", 3, 16)


def test_flags_add_to_the_config_without_changing_the_defaults(tmp_path):
    config = load_config(None, mount_roots=[tmp_path], endpoints=["http://Store.test:80/"])
    assert (config.mount_roots, config.endpoints[0].url) == ([str(tmp_path)], "http://store.test")
    assert load_config(None).mount_roots == load_config(None).endpoints == []
    with pytest.raises(StepsightError, match="--mount-root: absent is not a folder"):
        load_config(None, mount_roots=[Path("absent")])
